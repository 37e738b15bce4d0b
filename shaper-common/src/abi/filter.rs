//! Bitmaps that rule most addresses out before any tree is searched.
//!
//! There is one for the lists and the rules with `drop`, and one for the other rules that name an
//! address or an exception. A bit that is set in vain only costs a search. So all policy slots share them: a commit sets
//! its bits before it takes effect, and those that nothing needs are cleared afterwards.

use super::bits::opaque;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Lists,
    Rules,
}

impl Filter {
    /// A bit stands for a /18 of IPv4, or in the finer filters for a /24.
    pub const COARSE_SHIFT: u32 = 14;
    pub const FINE_SHIFT: u32 = 8;
    /// IPv6's /32s are folded into so many groups.
    pub const IPV6_GROUPS: usize = 1 << 16;

    /// The words of both, with this shift.
    pub const fn words(shift: u32) -> usize {
        2 * Self::groups(shift) / 64
    }

    /// The two lie apart, so that a policy with one has no more than that to keep in the CPU's caches.
    #[inline(always)]
    pub fn bit(self, start: u32, is_ipv6: bool, shift: u32) -> usize {
        self as usize * Self::groups(shift) + Self::group(start, is_ipv6, shift)
    }

    #[inline(always)]
    const fn groups(shift: u32) -> usize {
        Self::IPV6_GROUPS + u32::MAX.wrapping_shr(shift) as usize + 1
    }

    /// That of the addresses whose first 32 bits are `start`.
    #[inline(always)]
    fn group(start: u32, is_ipv6: bool, shift: u32) -> usize {
        // Linux 6.1 loses a number's bounds in an exclusive or and in a swap of bytes.
        match is_ipv6 {
            true => opaque((start >> 16 ^ start).into()) as usize % Self::IPV6_GROUPS,
            false => Self::IPV6_GROUPS + start.wrapping_shr(shift) as usize,
        }
    }
}
