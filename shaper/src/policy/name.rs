//! The names of rules and lists.

use anyhow::Result;

use super::prefix;
use crate::error::{quoted, require};

pub const DEFAULT: &str = "default";
/// The rules that shaper itself provides.
pub const BUILT_IN: [&str; 3] = ["allow", "deny", "link"];

/// Checks the name of a rule or a list. Its few characters are plain text in every output.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.:/".contains(c);
    require!(
        (1..=64).contains(&name.len()) && name.chars().all(is_plain) && !name.starts_with('-'),
        "invalid name {}: use up to 64 letters, digits and _ - . : /, not starting with -",
        quoted(name)
    );
    Ok(())
}

/// The name that a rule goes by. A prefix has one spelling, and so has `default`.
pub fn rule_name(text: &str) -> Result<String> {
    let name = text.trim();
    check_name(name)?;
    let lower = name.to_ascii_lowercase();
    require!(
        !BUILT_IN.contains(&&*lower),
        "the rule name \"{name}\" is taken by a built-in rule: choose another"
    );
    Ok(match prefix::parse_one(name) {
        _ if lower == DEFAULT => lower,
        Some(prefix) => prefix::Shown(prefix.trunc()).to_string(),
        None => name.to_owned(),
    })
}
