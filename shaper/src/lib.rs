//! The `shaper` command. Its interface is its command line; this library offers only [`main`].
//!
//! ```text
//! cli, serve, top     what the operator runs: a file for each command
//! events   fleet      what `log` and `serve` tell; what `serve` tells a fleet's store
//! replay   kernel     two homes for the decision core: this process, and the kernel
//! compile  report     from a policy to the core's tables, and from those to counts
//! policy              rules, lists and their spellings, free of all the above
//! ```
//!
//! `table` and `region` are the core's storage as this process sees it, and `lab` is the throwaway
//! network of the demo, the tests and the benchmark. `doctor` finds what would surprise the operator,
//! and `console` and `error` carry what is said to them.

mod cli;
mod compile;
mod console;
mod doctor;
mod error;
mod events;
mod fleet;
mod kernel;
mod lab;
mod policy;
mod region;
mod replay;
mod report;
mod serve;
mod table;
mod top;

pub use cli::main;

/// What this repository's tests, benchmark and fuzzers reach for. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::fleet::{Address, exchange};
    pub use crate::kernel::Store;
    pub use crate::kernel::link::Link;
    pub use crate::kernel::program::{DECIDER, DECIDERS, Options, Programs, XDP};
    pub use crate::kernel::{Attachment, Change, Mode, clock, put_filter, read_rules};
    pub use crate::lab::{Flow, Outcome, Tap, Wire, fleet, isolate, pin_to_cpu, udp_frame};
    pub use crate::policy::file::parse as parse_policy;
    pub use crate::policy::lists::{Lists, Timed};
    pub use crate::policy::prefix::Reader as ListReader;
    pub use crate::policy::{Key, Period, Policy, Rate, Reading, Rule, Rules};
    pub use crate::replay::{Engine, Record, read_capture};
    pub use crate::serve::Usage;
}
