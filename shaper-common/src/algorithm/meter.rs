//! The rising floor of a bucket: a count of all that the rate has allowed so far.
//!
//! It counts packets or bytes, not time. So when a rate changes only the meter's slope does, and
//! what each source has spent keeps its meaning without a pass over the table.

use bytemuck::{Pod, Zeroable};

use crate::bits::opaque;
use crate::time::Nanos;

/// A factor with 64 bits on each side of the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ratio {
    whole: u64,
    fraction: u64,
}

impl Ratio {
    /// Rounds up, so that a frame that is exactly on time is never early.
    #[cfg(not(target_arch = "bpf"))]
    pub fn new(numerator: u128, denominator: u128) -> Self {
        let mut rest = numerator % denominator;
        let mut value = numerator / denominator;
        for _ in 0..u64::BITS {
            rest *= 2;
            value = value * 2 + rest / denominator;
            rest %= denominator;
        }
        value += u128::from(rest != 0);
        Self { whole: (value >> 64) as u64, fraction: value as u64 }
    }

    /// The product, rounded down and wrapping. eBPF has no 128-bit multiplication.
    #[inline(always)]
    pub fn times(&self, factor: u64) -> u64 {
        const LOW: u64 = u32::MAX as u64;
        // Left to itself, the compiler would see what this is and ask for that multiplication.
        let (a, b) = (opaque(factor >> 32), factor & LOW);
        let (c, d) = (self.fraction >> 32, self.fraction & LOW);
        let upper = a * d + ((b * d) >> 32);
        let lower = b * c + (upper & LOW);
        factor.wrapping_mul(self.whole).wrapping_add(a * c + (upper >> 32) + (lower >> 32))
    }
}

/// A line with one bend, at its rule's epoch.
///
/// The loader puts the bend a little in the future. Until then the old policy and the new one read
/// the same, so the exact moment of the commit does not matter.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Meter {
    /// The reading at the epoch.
    pub base: u64,
    pub units_per_ns: Ratio,
    pub earlier_units_per_ns: Ratio,
}

impl Meter {
    #[inline(always)]
    pub fn at(&self, epoch: Nanos, now: Nanos) -> u64 {
        if now.0 >= epoch.0 {
            self.base.wrapping_add(self.units_per_ns.times(now.0 - epoch.0))
        } else {
            core::hint::cold_path();
            self.base.wrapping_sub(self.earlier_units_per_ns.times(epoch.0 - now.0))
        }
    }
}
