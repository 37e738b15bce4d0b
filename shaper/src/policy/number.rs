//! Decimal numbers with a unit, kept exactly.

/// A [`split`] number counts in billionths.
pub const ONE: u128 = 1_000_000_000;

/// Splits `1.5 Mpps` into 1.5 billion and `Mpps`. A number too large to mean anything saturates.
pub fn split(text: &str) -> Option<(u128, &str)> {
    const HUGE: u128 = 1 << 64;
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if (whole.is_empty() && fraction.is_empty()) || fraction.contains('.') {
        return None;
    }
    let push = |sum: u128, digit: u8| (sum * 10 + u128::from(digit - b'0')).min(HUGE);
    let whole = whole.bytes().fold(0, push);
    let billionths = fraction.bytes().chain([b'0'; 9]).take(9).fold(0, push);
    Some((whole * ONE + billionths, unit.trim_start()))
}

/// The shortest exact spelling of so many billionths.
pub fn decimal(billionths: u128) -> String {
    match (billionths / ONE, billionths % ONE) {
        (whole, 0) => whole.to_string(),
        (whole, fraction) => format!("{whole}.{fraction:09}").trim_end_matches('0').to_owned(),
    }
}

/// So many billionths in the largest of the units, smallest first, that needs at most three decimals.
pub fn in_best_unit(billionths: u128, units: &[(&str, u128)]) -> String {
    let fits = |&&(_, size): &&(&str, u128)| {
        billionths >= size * ONE && billionths.is_multiple_of(size * ONE / 1000)
    };
    let (name, size) = units.iter().rfind(fits).unwrap_or(&units[0]);
    format!("{}{name}", decimal(billionths / size))
}

/// `1 prefix`, `2 prefixes`.
pub fn counted(count: impl ToString, one: &str, many: &str) -> String {
    let count = count.to_string();
    format!("{count} {}", if count == "1" { one } else { many })
}
