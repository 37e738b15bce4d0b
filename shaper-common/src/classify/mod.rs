//! Which list or rule takes a frame.
//!
//! At most 64 rules name no source. Each is a bit, and [`by_fields`] finds the best of them with one
//! lookup for each field. The lists and the rules that name a source can be millions, and all come
//! before those. They lie in trees, which [`by_address`] searches for the few frames that
//! [`may_be_listed`] does not rule out.

mod address;
mod clause;
mod fields;
mod tree;

pub use address::{by_address, may_be_listed};
pub use fields::by_fields;
