//! The kernel's programs on a clock that the test sets, through `BPF_PROG_TEST_RUN`.

use std::time::Duration;

use aya::programs::{Program, TestRun, TestRunOptions};
use shaper::internals::{
    Change, DECIDER, DECIDERS, Mode, Options, Policy, Programs, Store, XDP, parse_policy,
    pin_to_cpu,
};
use shaper_common::abi::{Features, Nanos, Tier};

pub struct Rig {
    programs: Programs,
    pub store: Store,
    mode: Mode,
}

impl Rig {
    /// Not a power of two, whose bounds the verifier could keep by luck.
    pub const CAPACITY: u32 = 16_400;

    /// With ticks of about a microsecond. Were they a power of two, long gaps could wrap their count.
    pub fn new(mode: Mode) -> Self {
        Self::with_tick(mode, 997)
    }

    pub fn with_tick(mode: Mode, test_tick_ns: u32) -> Self {
        pin_to_cpu(0).unwrap();
        let options = Options {
            capacity: Self::CAPACITY,
            has_ethernet_header: true,
            is_set: false,
            test_tick_ns,
        };
        let (programs, store) = Store::create(options, Features::empty()).unwrap();
        Self { programs, store, mode }
    }

    pub fn apply(&mut self, text: &str) -> Policy {
        self.apply_for(None, text)
    }

    pub fn apply_for(&mut self, trial: Option<Duration>, text: &str) -> Policy {
        let policy = parse_policy(text, "test", |_, _| unreachable!()).unwrap().0;
        self.store
            .commit(&mut self.programs, trial, |stored| {
                Ok(Change {
                    mode: Some(Some(self.mode)),
                    rules: Some(policy.rules.clone()),
                    ..Change::to_policy(stored, &policy)?
                })
            })
            .unwrap();
        policy
    }

    pub fn run(&mut self, time_ns: u64, options: TestRunOptions) -> bool {
        self.try_run(time_ns, options).expect("the kernel refused the run")
    }

    /// Whether the frame passes, unless the kernel refuses the options.
    pub fn try_run(&mut self, time_ns: u64, options: TestRunOptions) -> Option<bool> {
        self.run_program(if self.mode == Mode::Tc { DECIDER } else { XDP }, time_ns, options)
    }

    /// Whether an outgoing frame passes.
    pub fn lets_out(&mut self, time_ns: u64, frame: &[u8]) -> bool {
        let options = TestRunOptions { data_in: Some(frame), ..Default::default() };
        self.run_program(DECIDERS[1], time_ns, options).expect("the kernel refused the run")
    }

    pub fn tier(&self) -> Tier {
        Tier::ALL[self.programs.constants.tier as usize]
    }

    /// The instructions that the verifier went through for XDP, for tc and for egress.
    pub fn verified(&mut self) -> [u32; 3] {
        [XDP, DECIDER, DECIDERS[1]]
            .map(|name| self.program(name).info().unwrap().verified_instruction_count().unwrap())
    }

    fn program(&mut self, name: &str) -> &Program {
        self.programs.get(name).unwrap_or_else(|error| {
            let log = error.to_string();
            let lines = Vec::from_iter(log.lines());
            panic!("{name} is refused:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"))
        })
    }

    fn run_program(&mut self, name: &str, time_ns: u64, options: TestRunOptions) -> Option<bool> {
        const XDP_PASS: u32 = 2;
        const TC_GO_ON: u32 = u32::MAX;
        self.store.head().test_time.set(Nanos(time_ns));
        let (result, pass, drop) = match self.program(name) {
            Program::Xdp(program) => (program.test_run(options), XDP_PASS, 1),
            Program::SchedClassifier(program) => (program.test_run(options), TC_GO_ON, 2),
            _ => unreachable!(),
        };
        let verdict = result.ok()?.return_value;
        assert!(verdict == pass || verdict == drop, "the program returned {verdict}");
        Some(verdict == pass)
    }

    pub fn passes(&mut self, time_ns: u64, frame: &[u8]) -> bool {
        self.run(time_ns, TestRunOptions { data_in: Some(frame), ..Default::default() })
    }
}
