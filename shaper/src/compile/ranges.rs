//! Flattens nested prefixes into ranges that do not overlap.

use anyhow::Result;
use ipnet::IpNet;

use crate::policy::prefix::{number, order};

/// For IPv4 and IPv6: the first address of each range, from zero up, and its value.
pub type Ranges<V> = [Vec<(u128, V)>; 2];

/// Gives each address the value of the longest prefix that covers it, or `outside`.
///
/// `within` makes a prefix's value from that of the one around it, and from all of its own items.
pub fn flatten<T, V: Copy + PartialEq>(
    mut items: Vec<(IpNet, T)>,
    outside: V,
    mut within: impl FnMut(V, &[(IpNet, T)]) -> Result<V>,
) -> Result<Ranges<V>> {
    items.sort_by_key(|(prefix, _)| order(prefix));
    let (ipv4, ipv6) = items.split_at(items.partition_point(|(prefix, _)| prefix.addr().is_ipv4()));
    let mut family = |items: &[(IpNet, T)], highest: u128| {
        let mut sweep = Sweep { ranges: vec![(0, outside)], open: vec![(highest, outside)] };
        for same in items.chunk_by(|a, b| a.0 == b.0) {
            let (first, last) = (number(same[0].0.addr()), number(same[0].0.broadcast()));
            let value = within(sweep.close_before(first), same)?;
            sweep.start(first, value);
            sweep.open.push((last, value));
        }
        sweep.close_before(highest);
        anyhow::Ok(sweep.ranges)
    };
    Ok([family(ipv4, u32::MAX.into())?, family(ipv6, u128::MAX)?])
}

struct Sweep<V> {
    ranges: Vec<(u128, V)>,
    /// The last address and value of each prefix around the current address, the widest first.
    open: Vec<(u128, V)>,
}

impl<V: Copy + PartialEq> Sweep<V> {
    fn start(&mut self, first: u128, value: V) {
        self.ranges.pop_if(|(start, _)| *start == first);
        if self.ranges.last().is_none_or(|(_, before)| *before != value) {
            self.ranges.push((first, value));
        }
    }

    fn innermost(&self) -> V {
        self.open[self.open.len() - 1].1
    }

    /// Ends the prefixes that lie before `address`, and returns the value there.
    fn close_before(&mut self, address: u128) -> V {
        while let Some((last, _)) = self.open.pop_if(|(last, _)| *last < address) {
            self.start(last + 1, self.innermost());
        }
        self.innermost()
    }
}

/// One where any of the prefixes covers the addresses, and zero elsewhere.
pub fn covered<'a>(prefixes: impl Iterator<Item = &'a IpNet>) -> Ranges<u32> {
    flatten(prefixes.map(|&prefix| (prefix, ())).collect(), 0, |_, _| Ok(1))
        .expect("nothing here fails")
}
