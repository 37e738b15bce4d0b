//! A rule's total rate: one bucket, which sources may draw down as far as their standing allows.
//!
//! Whoever may draw deeper is served first, and what they leave goes to the rest, so no part of the
//! total is set aside and wasted.

use bytemuck::Zeroable;

use crate::algorithm::{self, Share, Unit};
use crate::cpu::Cpu;
use crate::rule::{Rule, layer};
use crate::shared::{Shared, Word};
use crate::table::{self, Account, Standing, Status};
use crate::time::Stamp;
use crate::verdict::event;

/// How long after a refusal the total still counts as being reached.
const PRESSURE_LASTS: u64 = Stamp::steps_in_ms(300);
/// How long after refusing an established source it goes on rationing them.
const CROWDING_LASTS: u64 = Stamp::steps_in_ms(2_000);
/// How long after an established source's frame it goes on keeping room for them.
const RESERVE_LASTS: u64 = Stamp::steps_in_ms(60_000);
/// A refusal this long after the one before is news.
const EPISODE: u64 = Stamp::steps_in_ms(10_000);

/// Usage counts bytes under a bit rate, and this many for each packet otherwise.
const USAGE_OF_A_PACKET: u64 = 256;

/// When something last happened. All zeroes is never.
#[derive(Zeroable)]
#[repr(transparent)]
pub struct Latest(Shared<u64>);

impl Latest {
    const BIAS: u64 = 1 << 32;

    /// Writes at most once a stamp, so that the line stays shared between CPUs.
    #[inline(always)]
    fn note(&self, now: Stamp) {
        if self.0.get() < now.0 + Self::BIAS {
            self.0.set(now.0 + Self::BIAS);
        }
    }

    #[inline(always)]
    pub fn is_within(&self, stamps: u64, now: Stamp) -> bool {
        self.0.get() + stamps >= now.0 + Self::BIAS
    }
}

#[derive(Zeroable)]
#[repr(C)]
pub struct Total {
    status: Word,
    words: [Word; 2],
    pub refusal: Latest,
    established_refusal: Latest,
    established_frame: Latest,
}

impl Total {
    #[inline(always)]
    pub(crate) fn is_calm(&self, now: Stamp) -> bool {
        !self.refusal.is_within(PRESSURE_LASTS, now)
    }

    /// Forgets the rule that had this id before.
    pub fn reset(&self) {
        self.status.set(0);
        for latest in [&self.refusal, &self.established_refusal, &self.established_frame] {
            latest.0.set(0);
        }
    }

    #[inline(always)]
    pub(crate) fn share(&self, standing: Standing, usage: impl Fn() -> u32, now: Stamp) -> Share {
        let is_returning = u64::from(standing == Standing::Returning);
        if standing == Standing::Established {
            self.established_frame.note(now);
            let is_crowded = self.established_refusal.is_within(CROWDING_LASTS, now);
            return if is_crowded { ration(usage()) } else { Share::WHOLE };
        }
        // In a flood the others get a thin slice of the depth, which still carries the whole rate.
        // The rest stays free for established sources that send in step.
        match (self.established_frame.is_within(RESERVE_LASTS, now), self.is_calm(now)) {
            (false, true) => Share::WHOLE,
            (false, false) => Share::eighths(7 + is_returning),
            (true, true) => Share::eighths(6),
            (true, false) => Share::eighths(1 + is_returning),
        }
    }

    /// Charges the frame to the total if there is room within `share`.
    #[inline(always)]
    pub(crate) fn take(
        &self,
        cpu: &mut Cpu,
        rule: &Rule,
        share: Share,
        standing: Standing,
    ) -> bool {
        let now = cpu.now.stamp();
        let account = Account { status: &self.status, words: self.words.each_ref() };
        if !Status(self.status.get()).is_current(rule, now) {
            table::refresh(&account, rule, layer::TOTAL, cpu.now, false);
        }
        if algorithm::take::<{ layer::TOTAL }>(cpu, rule, account.words, share) {
            return true;
        }
        if !self.refusal.is_within(EPISODE, now) {
            cpu.frame.event = event::TOTAL_REACHED;
        }
        self.refusal.note(now);
        if standing == Standing::Established {
            self.established_refusal.note(now);
        }
        false
    }
}

/// The share of an established source when they alone overrun the total.
///
/// It falls from the whole depth to three eighths as usage doubles sixteen times. The bucket then
/// settles at the level where the heaviest are held to equal rates, and lighter ones lose nothing.
#[inline(always)]
fn ration(usage: u32) -> Share {
    const STEPS_A_DOUBLING: u64 = 10;
    let usage = u64::from(usage) + USAGE_OF_A_PACKET;
    let doublings = u64::from((usage | 1).ilog2());
    let between = ((usage * STEPS_A_DOUBLING) >> doublings).wrapping_sub(STEPS_A_DOUBLING);
    let steps = (doublings * STEPS_A_DOUBLING + between)
        .wrapping_sub(u64::from(USAGE_OF_A_PACKET.ilog2()) * STEPS_A_DOUBLING);
    Share(Share::WHOLE.0 - steps.min(16 * STEPS_A_DOUBLING))
}

/// A source's usage with the frame added. It stops at the top, far beyond where a ration falls.
#[inline(always)]
pub(crate) fn with_frame(usage: u32, cpu: &Cpu, rule: &Rule) -> u32 {
    let added = if rule.limits[layer::TOTAL][Unit::Bytes as usize].is_active() {
        cpu.frame.size[Unit::Bytes as usize]
    } else {
        cpu.frame.size[Unit::Packets as usize] * USAGE_OF_A_PACKET
    };
    usage.saturating_add(added as u32)
}

/// Usage after so many stamps: it fades over about half a second.
#[inline(always)]
pub(crate) fn faded(usage: u32, stamps: u64) -> u32 {
    usage / 8 * 8u64.saturating_sub(stamps) as u32
}
