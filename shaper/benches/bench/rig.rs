//! The eBPF programs of `shaper-ebpf`'s `bench-rig`.

use std::time::Duration;

use aya::Ebpf;
use aya::maps::{Array, PerCpuArray, ProgramArray};
use aya::programs::{Program, ProgramFd, SchedClassifier, TestRun, TestRunOptions, Xdp};
use nix::time::ClockId;
use shaper::internals::pin_to_cpu;
use shaper_common::abi::Direction;

pub const FRAMES_A_RUN: u32 = 1 << 20;
pub const FIRST_SOURCE: u32 = 0x0b00_0000;
/// Each source has a subnet of its own, where there are enough, and none is on a list.
pub const STRIDE: u32 = 4099;

pub struct Rig(Ebpf);

impl Rig {
    pub fn load() -> Self {
        let path = std::env::var("SHAPER_BENCH_RIG").expect("run this through `cargo xtask bench`");
        let mut rig = Self(Ebpf::load_file(path).unwrap());
        ["drive", "bare_drop", "textbook"]
            .into_iter()
            .for_each(|name| rig.program(name).load().unwrap());
        for name in ["drive_out", "bare_drop_out"] {
            <&mut SchedClassifier>::try_from(rig.0.program_mut(name).unwrap())
                .unwrap()
                .load()
                .unwrap();
        }
        let runs = rig.0.map_mut("RUNS").unwrap();
        // Each CPU draws its own sequence of sources.
        let seeds: Vec<u64> =
            (0..aya::util::nr_cpus().unwrap() as u64).map(|cpu| cpu << 40).collect();
        PerCpuArray::try_from(runs).unwrap().set(0, seeds.try_into().unwrap(), 0).unwrap();
        rig
    }

    pub fn program(&mut self, name: &str) -> &mut Xdp {
        self.0.program_mut(name).unwrap().try_into().unwrap()
    }

    pub fn fd(&self, name: &str) -> ProgramFd {
        self.0.program(name).unwrap().fd().unwrap().try_clone().unwrap()
    }

    /// What the textbook limiter has passed and dropped.
    pub fn textbook_verdicts(&self) -> [u64; 2] {
        let verdicts = PerCpuArray::<_, [u64; 2]>::try_from(self.0.map("VERDICTS").unwrap())
            .unwrap()
            .get(&0, 0)
            .unwrap();
        [1, 0].map(|verdict| verdicts.iter().map(|counts| counts[verdict]).sum())
    }

    /// The nanoseconds that a frame takes, over one run on each CPU.
    pub fn time(
        &mut self,
        (way, target): (Direction, &ProgramFd),
        frame: &[u8],
        sources: u32,
        cpus: usize,
    ) -> f64 {
        let stride = if sources <= 100_000 { STRIDE } else { 1 };
        Array::<_, [u32; 3]>::try_from(self.0.map_mut("SOURCES").unwrap())
            .unwrap()
            .set(0, [FIRST_SOURCE, sources, stride], 0)
            .unwrap();
        ProgramArray::try_from(self.0.map_mut(way.pick(["TARGET", "TC_TARGET"])).unwrap())
            .unwrap()
            .set(0, target, 0)
            .unwrap();
        let driver = self.0.program(way.pick(["drive", "drive_out"])).unwrap();
        let run = |cpu| {
            pin_to_cpu(cpu).unwrap();
            let start = busy();
            let options =
                TestRunOptions { data_in: Some(frame), repeat: FRAMES_A_RUN, ..Default::default() };
            let result = match driver {
                Program::Xdp(driver) => driver.test_run(options),
                driver => <&SchedClassifier>::try_from(driver).unwrap().test_run(options),
            };
            assert_ne!(result.unwrap().return_value, 0, "the program aborted");
            (busy() - start).as_secs_f64() * 1e9 / f64::from(FRAMES_A_RUN)
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = (0..cpus).map(|cpu| scope.spawn(move || run(cpu))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / cpus as f64
        })
    }
}

/// This thread's CPU time. Around each run of XDP the kernel also sleeps, for a varying number of ticks.
pub fn busy() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().unwrap().into()
}
