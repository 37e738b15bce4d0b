//! Runs a capture through the decision core, on the capture's clock and with no kernel.

mod capture;
mod engine;
mod floods;
mod input;
mod pcapng;
pub mod plot;
pub mod suggest;
pub mod verdicts;

pub use capture::{Record, read_capture};
pub use engine::Engine;
