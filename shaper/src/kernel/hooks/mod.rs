//! What shaper puts on an interface: its XDP program, its tc filters, and the queue behind them.

pub mod presence;
pub mod queue;
pub mod tc;
