//! The values in one cell of a table.

use std::borrow::Cow;

use anyhow::Result;

use super::layout::Layout;
use crate::error::{quoted, require};
use crate::policy::key::{Form, Key};
use crate::policy::prefix::{check_uncut, is_vast, number, parse_one};

/// A cell may list several values, with commas or semicolons or on lines of their own.
pub fn add_values<'a>(
    values: &mut Vec<Cow<'a, str>>,
    (key, cell): (Key, &'a str),
    delimiter: u8,
    layout: &Layout,
) -> Result<()> {
    let has_decimal_comma =
        !key.matches() && !key.is_text() && check_numbers(key, cell, delimiter)?;
    let is_between = |c: char| match c {
        ',' => !has_decimal_comma,
        _ => matches!(c, ';' | '\n' | '\r'),
    };
    let is_many = matches!(key.form(), Form::Many(_));
    let before = values.len();
    for value in cell.split(|c| is_many && is_between(c)).map(str::trim).filter(|it| !it.is_empty())
    {
        let is_short = |(_, length): (_, &str)| length.trim().parse().is_ok_and(|it: u8| it < 16);
        if key.is_address() && value.rsplit_once('/').is_some_and(is_short) {
            parse_one(value).map_or(Ok(()), check_uncut)?;
        }
        let value = if has_decimal_comma { value.replace(',', ".").into() } else { value.into() };
        values.push(layout.with_unit(key, value));
        key.check_count(values.len())?;
    }
    require!(
        values.len() > before,
        "{} holds no value: fill the cell in, or empty it",
        quoted(cell)
    );
    Ok(())
}

/// Where commas do not part the cells, one may be a decimal mark, and a point may group thousands.
/// Refuses what could be either, and says whether the cell has a decimal comma.
fn check_numbers(key: Key, cell: &str, delimiter: u8) -> Result<bool> {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut has_comma = false;
    for (at, mark) in cell.match_indices(['.', ',']) {
        let (before, after) = (&cell[..at], &cell[at + 1..]);
        let whole = &before[before.trim_end_matches(is_digit).len()..];
        let decimals = after.len() - after.trim_start_matches(is_digit).len();
        if whole.is_empty() || decimals == 0 {
            continue;
        }
        let could_group = decimals == 3 && whole.len() <= 3 && !whole.starts_with('0');
        let is_clear = match mark {
            "." => delimiter == b',' || !could_group,
            _ => delimiter != b',' && !could_group && key.is_rate(),
        };
        require!(
            is_clear,
            "{} could be read two ways: write 1.5 for one and a half, and 1500 for fifteen hundred",
            quoted(cell)
        );
        has_comma |= mark == ",";
    }
    Ok(has_comma)
}

/// Whether a cell that ends a file with no line break may be what is left of a longer prefix.
pub fn may_be_cut(cell: &str) -> bool {
    let last = cell.rsplit([',', ';', '\n']).next().unwrap_or_default().trim();
    parse_one(last).is_some_and(|prefix| match last.contains('/') {
        true => is_vast(prefix) && prefix.prefix_len() > 0,
        false => number(prefix.addr()) as u8 == 0,
    })
}
