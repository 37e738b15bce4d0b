//! A stretch of a flood, in numbers and in words.

use indicatif::HumanCount;
use serde::Serialize;

use super::signature::{Remedy, Signature};
use crate::policy::counted;
use crate::report::counts::{Cookies, Counts, short};

/// Packets. What only monitor mode spared has not passed.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Frames {
    pub offered: u64,
    pub passed: u64,
}

impl Frames {
    pub fn of(counts: &Counts) -> Self {
        let passed = counts.passed.packets;
        Self {
            offered: passed + counts.dropped.packets,
            passed: passed - counts.would_drop.packets,
        }
    }

    pub fn and(self, more: Self) -> Self {
        Self { offered: self.offered + more.offered, passed: self.passed + more.passed }
    }

    pub fn since(self, before: Self) -> Self {
        Self {
            offered: self.offered.saturating_sub(before.offered),
            passed: self.passed.saturating_sub(before.passed),
        }
    }
}

/// The established sources that sent anything.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Established {
    pub sources: u64,
    #[serde(flatten)]
    pub frames: Frames,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct FloodReport {
    pub rule: String,
    #[serde(skip)]
    pub limits: String,
    /// In seconds on the core's clock, which in a replay starts with the first frame.
    pub start: f64,
    pub seconds: f64,
    #[serde(flatten)]
    pub frames: Frames,
    pub offered_bytes: u64,
    pub peak_pps: u64,
    pub established: Established,
    #[serde(skip)]
    pub cookies: Cookies,
    #[serde(flatten)]
    pub signature: Signature,
}

impl FloodReport {
    /// A flood that is going on: a headline, and then the details.
    pub fn as_rates(&self, interface: &str) -> Vec<String> {
        let rate = |count: u64| short(count as f64 / self.seconds);
        let mut lines = vec![
            format!(
                "over its total: {}pps ({}bit/s) are offered, and {}pps pass",
                rate(self.frames.offered),
                rate(8 * self.offered_bytes),
                rate(self.frames.passed)
            ),
            format!("limits: {}", self.limits),
        ];
        if self.cookies.sent > 0 {
            let Cookies { sent, accepted } = self.cookies;
            lines.push(format!(
                "SYN cookies: {} sent a second, and {} returned",
                rate(sent),
                rate(accepted)
            ));
        }
        lines.extend(self.details());
        lines.extend(self.remedy(interface));
        lines
    }

    /// The same for one that is over. A command is offered only with an `interface`.
    pub fn as_sums(&self, interface: Option<&str>) -> Vec<String> {
        let mut lines = vec![format!(
            "was over its total for {:.1} s: {} packets were offered, at up to {}pps, and {} passed",
            self.seconds,
            HumanCount(self.frames.offered),
            short(self.peak_pps as f64),
            HumanCount(self.frames.passed)
        )];
        lines.extend(self.details());
        lines.extend(interface.and_then(|interface| self.remedy(interface)));
        lines
    }

    fn details(&self) -> [String; 2] {
        let Signature { matches, share, remedy } = &self.signature;
        let words = matches.iter().map(|(key, text)| {
            if text == "true" { key.to_string() } else { format!("{key} {text}") }
        });
        let looks = match remedy {
            Remedy::Unknown => "the flood: too few of its frames were seen to describe it".into(),
            _ if matches.is_empty() => {
                "the flood: nothing sets it apart, so it may be a crowd of real clients".into()
            }
            _ => format!(
                "the flood: {} ({:.0}% of the frames)",
                Vec::from_iter(words).join(", "),
                100.0 * share
            ),
        };
        let Established { sources, frames } = self.established;
        let faring = match (1000 * frames.passed).checked_div(frames.offered) {
            None => "established clients: none is sending".into(),
            Some(kept) => format!(
                "established clients: {} kept {}% of their frames",
                counted(sources, "source", "sources"),
                kept as f64 / 10.0
            ),
        };
        [looks, faring]
    }

    fn remedy(&self, interface: &str) -> Option<String> {
        Some(match &self.signature.remedy {
            Remedy::Drop(flags) => format!("to drop it: shaper set {interface} {flags}"),
            _ if self.signature.matches.is_empty() => return None,
            Remedy::LikeQuietTraffic => "no rule is offered: it would drop ordinary traffic too".into(),
            _ => "no rule is offered: too little ordinary traffic was seen to tell what it would drop".into(),
        })
    }
}
