//! Refuses a rule whose fields do not go together, or that cannot be enforced as written.

use anyhow::{Error, Result};
use shaper_common::abi::Unit;
use shaper_common::limit::window;

use super::key::Key;
use super::limits::Allowance;
use super::matching::Protocol;
use super::name::DEFAULT;
use super::rule::{Algorithm, Rule};
use super::size::{Size, Sizes};
use super::span::Span;
use crate::error::invalid;

const FULL_FRAME: u128 = 1514;
const SHORTEST_WINDOW: Span = Span::from_millis(1);
const LONGEST_WINDOW: Span = Span::from_millis(31 * 86_400_000);

/// A value that the rest of its rule would ignore.
pub(super) struct Unused {
    pub text: String,
    pub why: String,
}

impl Rule {
    pub(super) fn unused(&self, key: Key) -> Option<Unused> {
        let text = self.get(key).into_iter().next()?;
        let algorithm = self.algorithm;
        let why = match key {
            Key::Burst | Key::Algorithm | Key::Window | Key::Slots | Key::Queue | Key::BanAfter
                if self.rate.is_empty() =>
            {
                "the rule has no rate".into()
            }
            Key::Burst if algorithm.is_window() => {
                format!("{} has no burst, only a window", algorithm.name())
            }
            Key::Window if !algorithm.is_window() => {
                "only the algorithms fixed-window and sliding-window have a window".into()
            }
            Key::Slots if algorithm != Algorithm::SlidingWindow => {
                "only the algorithm sliding-window has slots".into()
            }
            Key::Queue if algorithm != Algorithm::LeakyBucket => {
                "only the algorithm leaky-bucket has a queue".into()
            }
            Key::Burst
                if algorithm == Algorithm::LeakyBucket
                    && self.burst.0 == [Size::Amount(Unit::Packets, 1)] =>
            {
                return None;
            }
            Key::Burst => return self.unused_size(&self.burst),
            Key::Queue => return self.unused_size(&self.queue),
            Key::Ipv4Prefix | Key::Ipv6Prefix if self.shared => {
                "a shared rule has only one source".into()
            }
            Key::BanFor if self.ban_after.is_none() => "the rule has no ban-after".into(),
            _ => return None,
        };
        Some(Unused { text, why })
    }

    fn unused_size(&self, sizes: &Sizes) -> Option<Unused> {
        let size = sizes
            .0
            .iter()
            .find(|&&size| !self.rate.iter().any(|rate| sizes.get(rate.unit) == Some(size)))?;
        let why = match size {
            Size::Amount(Unit::Packets, _) => {
                "it counts packets, and a bit rate takes bytes (64KiB) or a time (200ms)"
            }
            Size::Amount(Unit::Bytes, _) => {
                "it counts bytes, and a packet rate takes packets (100) or a time (200ms)"
            }
            Size::Time(_) => "each rate has a size of its own",
        };
        Some(Unused { text: size.to_string(), why: why.into() })
    }

    /// The first thing that is wrong with the rule, and the field to blame.
    pub(super) fn fault(&self, name: &str) -> Option<(Key, Error)> {
        for &key in Key::ALL {
            if let Some(Unused { text, why }) = self.unused(key) {
                return Some((key, invalid!("{key} {text} would be ignored: {why}")));
            }
        }
        if name == DEFAULT
            && let Some((key, _)) = self.fields().find(|(key, _)| key.matches())
        {
            return Some((
                key,
                invalid!(
                    "the default rule matches everything, and takes no {key}: give the rule a name"
                ),
            ));
        }
        if let Some(protocol) = self.protocol {
            if self.syn && protocol != Protocol::TCP {
                return Some((
                    Key::Syn,
                    invalid!("syn is for TCP, not protocol {protocol}: remove one of them"),
                ));
            }
            if self.needs_ports() && !protocol.has_ports() {
                return Some((
                    Key::Protocol,
                    invalid!("protocol {protocol} has no ports: remove it or them"),
                ));
            }
        }
        if self.ban_after.is_some() && self.ban_for.is_none() {
            return Some((Key::BanAfter, invalid!("ban-after needs ban-for, such as 10m")));
        }
        if self.window.is_some_and(|window| !(SHORTEST_WINDOW..=LONGEST_WINDOW).contains(&window)) {
            return Some((
                Key::Window,
                invalid!(
                    "the window is out of range: windows run from {SHORTEST_WINDOW} to {LONGEST_WINDOW}"
                ),
            ));
        }
        Unit::BOTH.into_iter().find_map(|unit| self.fault_of_limit(unit))
    }

    fn fault_of_limit(&self, unit: Unit) -> Option<(Key, Error)> {
        let limit = self.limit(unit)?;
        let (rate, window, (most, range)) = (limit.rate, self.window_length(), Size::most(unit));
        let too_large = |key, units: u128| {
            (units >> unit.fraction_bits() > most.into()).then(|| {
                (key, invalid!("the {key} is out of range at {rate}: sizes run from {range}"))
            })
        };
        match limit.allowance {
            Allowance::Bucket { burst, queue } => {
                too_large(Key::Burst, burst).or_else(|| too_large(Key::Queue, queue))
            }
            Allowance::Window(0) => Some((
                Key::Window,
                invalid!("{rate} allows nothing in a window of {window}: lengthen the window"),
            )),
            Allowance::Window(amount) if amount > window::MAX_ALLOWANCE.into() => Some((
                Key::Window,
                invalid!(
                    "{rate} for {window} is more than a window can count, 2^47: shorten the window"
                ),
            )),
            Allowance::Window(amount) => {
                if unit == Unit::Bytes && amount < FULL_FRAME {
                    log::warn!(
                        "{rate} allows {amount} bytes in a window of {window}, and one larger frame still passes in each; a longer window would keep the rate"
                    );
                }
                if rate.nanoseconds_for(amount as f64) < 0.999 * window.nanoseconds() as f64 {
                    log::warn!(
                        "{rate} is rounded down to {amount} in each window of {window}; a longer window would keep the rate"
                    );
                }
                None
            }
        }
    }

    pub fn check(&self, name: &str) -> Result<()> {
        self.fault(name).map_or(Ok(()), |(_, error)| Err(error))
    }
}
