//! Totals of which only a part holds, on a clock that the test sets: a fleet's, and one that is cold.

use shaper::internals::Mode;
use shaper_common::abi::{Direction, Nanos, Portion};

use crate::support::frames::plain;
use crate::support::rig::Rig;
use crate::support::*;

const SECOND: u64 = 1_000_000_000;
const START: u64 = 1000 * SECOND;

/// What passes of 3,000 frames from new addresses in this second.
fn passed(rig: &mut Rig, second: u64) -> f64 {
    let source = |n: u64| std::net::Ipv4Addr::from_bits(0x1000_0000 + (second * 3000 + n) as u32);
    (0..3000)
        .filter(|n| rig.passes(START + second * SECOND + n * SECOND / 3000, &plain(source(*n))))
        .count() as f64
}

#[test]
#[ignore = "needs root"]
fn a_cold_total_follows_guava_s_curve_and_cools_again() {
    let _lab = Lab::new();
    let mut rig = Rig::with_tick(Mode::Native, 4_000_000);
    rig.apply("[rules.default]\ntotal-rate = '1000pps'\nwarm-up = '5s'");
    for start in [0, 12] {
        let errors = Vec::from_iter(
            (0..6).map(|n| passed(&mut rig, start + n) / (1000.0 * guava(n as f64, 5.0)) - 1.0),
        );
        assert!(errors.iter().all(|error| error.abs() <= 0.03), "{errors:.3?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_lease_lapses_to_the_equal_share_and_none_exceeds_the_policy() {
    let _lab = Lab::new();
    let mut rig = Rig::with_tick(Mode::Tc, 4_000_000);
    rig.apply("[rules.default]\ntotal-rate = '1000pps'\nfleet = true");
    let grant = |rig: &Rig, portion, until| {
        let enter = rig.store.meters().inspect(|snapshot| {
            let lease = &Direction::In.of(&snapshot.states.first[0]).lease;
            lease.equal.set(Portion(Portion::WHOLE.0 / 4));
            lease.portion.set(Portion(portion));
            lease.until.set(Nanos(START + until * SECOND));
        });
        enter.unwrap();
    };
    grant(&rig, Portion::WHOLE.0 / 10 * 8, 2);
    let [_, leased, _, lapsed] = [0, 1, 2, 3].map(|second| passed(&mut rig, second));
    grant(&rig, u32::MAX, 9);
    let [_, whole] = [4, 5].map(|second| passed(&mut rig, second));
    for (got, due) in [(leased, 800.0), (lapsed, 250.0), (whole, 1000.0)] {
        assert!((got - due).abs() <= 5.0, "{got} for {due}");
    }
}
