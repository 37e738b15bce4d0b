//! What an operator asks for. Nothing here knows of the kernel.
//!
//! Flags, policy files, `show` and the stored policy all go through one [`Rule`], by [`Key`].

mod changes;
mod check;
mod describe;
mod details;
mod edit;
mod fields;
pub mod file;
mod framing;
mod gathered;
mod interfaces;
mod item;
mod key;
mod limits;
mod linking;
mod list_file;
pub mod lists;
mod matching;
mod name;
mod notes;
mod number;
mod overlay;
pub mod prefix;
mod quota;
mod rate;
mod rule;
mod rule_file;
mod rules;
pub mod shrinkage;
mod size;
mod span;
mod text;
mod tree;

pub use changes::{changes, phrases_of_list, phrases_of_rules};
pub use describe::{describe, describe_item, fields_in_a_line};
pub use details::{Details, FlagTest, IcmpType, Payload};
pub use edit::Edits;
pub use interfaces::Interfaces;
pub use item::{Fields, Item, Kind};
pub use key::{Form, Key};
pub use limits::{Allowance, Limit};
pub use list_file::Reading;
pub use matching::{Protocol, Ranges};
pub use name::{BUILT_IN, DEFAULT, check_name, is_plain, rule_name};
pub use notes::Notes;
pub use number::counted;
pub use overlay::Overlay;
pub use prefix::check_prefix_count;
pub use quota::{Period, Stop};
pub use rate::{Rate, Rates};
pub use rule::{Algorithm, Per, Queue, Rule};
pub use rules::{Policy, Rules};
pub use span::Span;
pub use text::{decode, name_of, read_bytes, read_text};
pub use tree::ancestors;
