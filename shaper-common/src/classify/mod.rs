//! Which list or rule takes a frame.
//!
//! At most 64 rules name no address. Each is a bit, and [`crate::abi::FieldTables`] finds the best with one
//! lookup for each field. The lists and the rules that name an address can be millions, and all come
//! before those. They lie in trees, which are searched for the few frames that a filter does not rule
//! out, and that no [`crate::abi::Directory`] has.

mod address;
mod clause;
mod directory;
mod fields;
mod interface;
mod tree;

pub use address::{is_rule, list_of, may_be_excepted, may_be_listed, may_be_named, take_fork};
pub use clause::first_match;
pub use interface::interface_roots;
