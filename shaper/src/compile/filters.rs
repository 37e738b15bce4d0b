//! Works out the bits of the prefix filters, from the spans that each set of trees keeps.

use shaper_common::abi::{Features, Filter, Slot, Trees};

/// The first 32 bits of the lowest and the highest address of some ranges that have a value.
pub type Span = [u32; 2];

/// Both filters, as they lie in their map.
pub struct Filters {
    shift: u32,
    pub words: Vec<u64>,
}

/// The low bits of an IPv4 address that the filters leave out.
pub fn shift_for(features: Features) -> u32 {
    if features.contains(Features::FINE_FILTER) { Filter::FINE_SHIFT } else { Filter::COARSE_SHIFT }
}

impl Filters {
    pub fn new(shift: u32) -> Self {
        Self { shift, words: vec![0; Filter::words(shift)] }
    }

    /// Covers a policy too. `spans` reads so many from the block of some trees' array on.
    pub fn add(&mut self, slot: &Slot, spans: impl Fn(&Trees, u32, usize) -> Vec<Span>) {
        let lists = [&slot.lists, &slot.timed, &slot.all.drops].map(|it| (Filter::Lists, it));
        let rules = [&slot.all.limits, &slot.excepted].map(|it| (Filter::Rules, it));
        for (filter, trees) in lists.into_iter().chain(rules) {
            let [ipv4, ipv6] = trees.spans.map(|[first, count]| match count {
                0 => Vec::new(),
                _ => spans(trees, first, count as usize),
            });
            for span in ipv4 {
                let [first, last] = span.map(|start| filter.bit(start, false, self.shift));
                self.set(first, last);
            }
            self.add_ipv6(filter, &ipv6);
        }
    }

    fn add_ipv6(&mut self, filter: Filter, spans: &[Span]) {
        // So many /32s can reach every bit, which also bounds the work.
        let mut starts = spans.iter().flat_map(|&[first, last]| first..=last);
        for start in starts.by_ref().take(16 * Filter::IPV6_GROUPS) {
            let bit = filter.bit(start, true, self.shift);
            self.set(bit, bit);
        }
        if starts.next().is_some() {
            self.set(
                filter.bit(0, true, self.shift),
                filter.bit(u16::MAX.into(), true, self.shift),
            );
        }
    }

    fn set(&mut self, first: usize, last: usize) {
        for word in first / 64..=last / 64 {
            let (low, high) = (first.saturating_sub(64 * word), (last - 64 * word).min(63));
            self.words[word] |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
    }
}
