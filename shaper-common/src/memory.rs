//! The storage that the core works on: BPF maps in the kernel, plain arrays in a replay.

use crate::counters::RuleState;
use crate::policy::{Bank, Head};
use crate::select::Node;
use crate::table::{Detail, Entry, Tags};
use crate::time::Nanos;

/// The three arrays of the source table.
pub trait Sources<'m>: Copy {
    fn tags(self, set: u32) -> Option<&'m Tags>;
    fn entry(self, slot: u32) -> Option<&'m Entry>;
    fn detail(self, slot: u32) -> Option<&'m Detail>;
}

/// The compiled, read-only parts of a policy whose size varies.
pub trait Blobs<'m>: Copy {
    fn node(self, blob: u32, index: u32) -> Option<&'m Node>;
}

/// All that a decision needs.
pub trait Memory<'m>: Sources<'m> + Blobs<'m> {
    fn head(self) -> Option<&'m Head>;
    fn bank(self, number: u32) -> Option<&'m Bank>;
    fn rule_state(self, rule: u32) -> Option<&'m RuleState>;
    /// The exact time, for rules that cannot do with `coarse`, which may be a kernel tick old.
    fn fine_time(self, coarse: Nanos) -> Nanos;
}
