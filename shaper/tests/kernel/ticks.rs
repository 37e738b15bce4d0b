//! The tick cache, on a clock that the test sets: what a CPU keeps for a tick never outlives it.

use std::time::Duration;

use shaper::internals::Mode;

use crate::support::Lab;
use crate::support::frames::{plain, udp};
use crate::support::rig::Rig;

const TICK: u64 = 4_000_000;
const START: u64 = TICK << 20;

fn rigs() -> [Rig; 2] {
    [Mode::Native, Mode::Tc].map(|mode| Rig::with_tick(mode, TICK as u32))
}

fn passed(rig: &mut Rig, time: u64, frame: &[u8]) -> usize {
    (0..300).filter(|_| rig.passes(time, frame)).count()
}

#[test]
#[ignore = "needs root"]
fn a_tick_s_refill_comes_with_its_first_frame_and_a_commit_acts_within_it() {
    let _lab = Lab::new();
    for mut rig in rigs() {
        rig.apply("[rules.default]\nrate = '1000pps'\nburst = 200");
        let frame = plain("10.0.0.1");
        let times = [0, TICK - 1, TICK, 2 * TICK - 1, 4 * TICK, 100 * TICK];
        assert_eq!(
            times.map(|time| passed(&mut rig, START + time, &frame)),
            [200, 0, 4, 0, 12, 200]
        );

        let now = START + 100 * TICK;
        rig.apply("allow = ['10.0.0.1']\n[rules.default]\nrate = '1000pps'\nburst = 200");
        assert_eq!(passed(&mut rig, now, &frame), 300);
        rig.apply("[rules.other]\nport = 9\nrate = '1/day'\nburst = 3");
        assert_eq!(passed(&mut rig, now, &frame), 3);

        // More rules than the cache has places, so that some must share one.
        let rule = |port| {
            format!("[rules.r{port}]\nport = {port}\nrate = '1/day'\nburst = {}\n", port % 7 + 1)
        };
        rig.apply(&(0..60).map(rule).collect::<String>());
        let mut passes = [0; 60];
        for port in (0..60).cycle().take(600) {
            let frame = udp(1, port as u16).from("10.0.0.1").ethernet();
            passes[port] += usize::from(rig.passes(now, &frame));
        }
        assert_eq!(passes, std::array::from_fn(|port| port % 7 + 1));
    }
}

#[test]
#[ignore = "needs root"]
fn a_trial_ends_with_the_first_tick_after_its_deadline() {
    let _lab = Lab::new();
    for mut rig in rigs() {
        rig.apply("deny = ['10.0.0.2']");
        rig.apply_for(Some(Duration::from_secs(3600)), "deny = ['10.0.0.1']");
        let deadline = rig.store.state.trial.as_ref().unwrap().deadline.0;
        let last_tick = (deadline - 1) / TICK * TICK;
        let mut passes = |time| ["10.0.0.1", "10.0.0.2"].map(|from| rig.passes(time, &plain(from)));
        assert_eq!(passes(last_tick - TICK), [false, true]);
        assert_eq!(passes(last_tick), [false, true]);
        assert_eq!(passes(last_tick + TICK), [true, false]);
        assert_eq!(passes(last_tick + 1000 * TICK), [true, false]);
    }
}
