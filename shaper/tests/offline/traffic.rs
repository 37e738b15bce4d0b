//! Seeded traffic through the decision core, at rates and with timing that no live test could keep.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;
use std::ops::Range;

use fastrand::Rng;
use shaper::internals::{Engine, Flow};

use crate::support::frames::Layer;
use crate::{judge, policy};

pub const POOL: Ipv4Addr = Ipv4Addr::new(16, 0, 0, 0);

/// Makes an IP packet from a source.
pub type Shape<'a> = &'a dyn Fn(Ipv4Addr, &mut Rng) -> Layer;

/// Offered and passed.
pub type Outcome = [f64; 2];

pub fn flood(sources: u32, pps: f64, during: Range<f64>) -> Flow {
    Flow { sources, pps, ..Flow::forged(during) }
}

pub fn engine(text: &str) -> Engine {
    Engine::new(&policy(text).unwrap()).unwrap()
}

/// Hands `take` each frame's time, its flow and its source. The sources of a flow that is in `in_step`
/// send together.
pub fn schedule(
    flows: &[Flow],
    in_step: &[usize],
    mut take: impl FnMut(u64, usize, Ipv4Addr, &mut Rng),
) {
    let (mut random, mut sent) = (Rng::with_seed(1), vec![0u32; flows.len()]);
    let starts = flows
        .iter()
        .zip(0..)
        .map(|(flow, index)| Reverse(((flow.during.start * 1e9) as u64, index)));
    let mut due = BinaryHeap::from_iter(starts);
    while let Some(Reverse((time, index))) = due.pop() {
        let (flow, sent): (&Flow, &mut u32) = (&flows[index], &mut sent[index]);
        let place = if flow.is_random { random.u32(..flow.sources) } else { *sent % flow.sources };
        take(time, index, Ipv4Addr::from_bits(flow.first.to_bits() + place), &mut random);
        *sent += 1;
        let paid = *sent - if in_step.contains(&index) { *sent % flow.sources } else { 0 };
        // Were a flood evenly spaced, it could take every token the moment that it is due.
        let jitter = if flow.is_random { random.f64() } else { 0.0 };
        let next = flow.during.start + (f64::from(paid) + jitter) / flow.pps;
        due.extend((next < flow.during.end).then_some(Reverse(((next * 1e9) as u64, index))));
    }
}

/// Sends flows, each with frames of its own shape.
pub fn send<const N: usize>(engine: &mut Engine, flows: [(Flow, Shape); N]) -> [Outcome; N] {
    let mut outcomes = [[0.0; 2]; N];
    schedule(&flows.each_ref().map(|it| it.0.clone()), &[], |time, index, source, random| {
        let frame = flows[index].1(source, random).ethernet();
        outcomes[index][0] += 1.0;
        outcomes[index][1] +=
            f64::from(!judge(engine, time, &frame, frame.len() as u32).0.is_drop());
    });
    outcomes
}

#[track_caller]
pub fn assert_kept(case: &str, [offered, passed]: Outcome, least: f64) {
    println!("{case}: kept {:.1}%", 100.0 * passed / offered);
    assert!(passed >= least * offered, "{case}: {passed} of {offered} were kept");
}
