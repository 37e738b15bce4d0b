//! Which list or rule takes a frame.
//!
//! At most 64 rules name no address. Each is a bit, and [`crate::abi::FieldTables`] finds the best with one
//! lookup for each field. The lists and the rules that name an address can be millions, and all come
//! before those. They lie in trees, which [`by_source`] and [`follow`] search for the few frames that
//! [`may_be_listed`] does not rule out. Rules with `drop` come first of all, and so have trees of their own.

mod address;
mod clause;
mod fields;
mod tree;

pub use address::{by_source, follow, is_rule, may_be_listed};
