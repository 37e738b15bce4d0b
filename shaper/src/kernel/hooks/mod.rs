//! What shaper puts on an interface: its XDP program, its programs at tc, and the queue behind those.

pub(super) mod clsact;
mod filter;
pub mod members;
pub mod needs;
pub mod on_link;
pub mod queue;
pub mod tc;
mod tcx;
