//! A throwaway network: a namespace with one TAP device, senders that write frames to it, and a
//! socket behind it that counts what arrives. No frame can leave it, and it goes with its thread.

pub mod fleet;
mod tap;
mod thread;
mod wire;

pub use wire::{Flow, Outcome, Wire};
#[cfg(feature = "internals")]
pub use {tap::Tap, thread::isolate, thread::pin_to_cpu, wire::udp_frame};
