//! What a feature adds to a frame under the guarded policy.
//!
//! That is a few nanoseconds, and a shared machine drifts by more within seconds. So all the policies are
//! attached at once, each to a device of its own, and run in turn. Other tenants only ever add time, so
//! the quickest runs are compared.

use aya::programs::ProgramFd;
use shaper::internals::Tap;
use shaper::internals::fleet::Store;
use shaper_common::abi::Direction;

use crate::cost::{WORKLOADS, decider, guarded};
use crate::heading;
use crate::rig::{FRAMES_A_RUN, Rig};
use crate::support::frames::udp;
use crate::support::*;

/// Each policy takes each place in a round equally often.
const ROUNDS: usize = 6 * FEATURES.len();

/// The keys that each adds to the named rules. The second shows how far equal policies differ.
const FEATURES: [(&str, &str); 6] = [
    ("guarded", ""),
    ("the same again", ""),
    ("two details", "ttl = '1-200'\nlength = '28-1500'"),
    ("a payload and a length", "payload = '00'\nlength = '28-1500'"),
    ("`fleet`", "fleet = true"),
    ("`pass-replies`", "pass-replies = true"),
];

/// A device with a policy. If that is for a fleet, the device is its only member.
struct Subject {
    name: String,
    program: ProgramFd,
    _server: Option<Background>,
    _device: Tap,
}

impl Subject {
    fn new(name: String, policy: &str, store: &Store) -> Self {
        let device = Tap::create(&name, libc::IFF_TAP, 1).unwrap();
        feed(&format!("shaper attach {name} --config -"), policy).ok();
        let server = policy.contains("fleet").then(|| {
            let server = Background::quiet(&format!("shaper serve {name} --fleet {}", store.url()));
            eventually("a lease", || ok(&format!("shaper stats {name}")).contains("share 100"));
            server
        });
        Self { program: decider(&name, Direction::In), name, _server: server, _device: device }
    }
}

/// For each feature, the nanoseconds of a frame above a bare drop.
fn compare(rig: &mut Rig, sources: u32, cpus: usize, all_pass: bool) -> [f64; FEATURES.len()] {
    let folder = Folder::new();
    let store = Store::start(folder.path("").as_ref(), &[""; 0]).unwrap();
    let subjects: [_; FEATURES.len()] = std::array::from_fn(|place| {
        let mut policy = guarded(&folder, FEATURES[place].1);
        if all_pass {
            policy = policy
                .replace("kpps", "Mpps")
                .replace("1000pps", "1Mpps")
                .replace("burst = 100", "burst = 100000");
        }
        Subject::new(format!("cost{place}"), &policy, &store)
    });
    let (floor, frame) = (rig.fd("bare_drop"), udp(1, 9).from("11.0.0.0").ethernet());
    let (mut bare, mut quickest) = (f64::MAX, [f64::MAX; FEATURES.len()]);
    let mut time = |target| rig.time((Direction::In, target), &frame, sources, cpus);
    for round in 0..ROUNDS {
        bare = bare.min(time(&floor));
        for place in (round..).take(FEATURES.len()).map(|place| place % FEATURES.len()) {
            quickest[place] = quickest[place].min(time(&subjects[place].program));
        }
    }
    for Subject { name, .. } in &subjects {
        let stats = crate::support::run(&format!("shaper stats {name} --json")).json();
        let [passed, dropped] = packets(entry(&stats["rules"], "name", "game"));
        assert_eq!(passed + dropped, (ROUNDS * cpus) as u64 * u64::from(FRAMES_A_RUN));
        assert!(if all_pass { dropped == 0 } else { dropped > passed }, "{passed}, {dropped}");
    }
    quickest.map(|time| time - bare)
}

pub fn run() {
    let (_lab, mut rig) = (Lab::new(), Rig::load());
    let columns: Vec<_> = ["Sources"].into_iter().chain(FEATURES.map(|(name, _)| name)).collect();
    heading("What a feature adds to the guarded policy", &columns);
    let limited = WORKLOADS.into_iter().map(|workload| (workload, false));
    for ((name, sources, cpus), all_pass) in
        limited.chain([(("1,000, all passing", 1000, 1), true)])
    {
        let [plain, others @ ..] = compare(&mut rig, sources, cpus, all_pass);
        let added = others.map(|time| format!("{:+.0}%", 100.0 * (time / plain - 1.0)));
        println!("| {name} | {plain:.0} ns | {} |", added.join(" | "));
    }
}
