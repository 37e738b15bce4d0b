//! Errors in what the user wrote, which exit with status 2.

use std::fmt;

/// Bad arguments or a bad policy.
#[derive(Debug)]
pub struct Invalid(pub String);

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Invalid {}

/// Makes an [`Invalid`] error, as `anyhow!` makes others.
macro_rules! invalid {
    ($($message:tt)*) => {
        anyhow::Error::new($crate::error::Invalid(format!($($message)*)))
    };
}

/// Returns an [`Invalid`] error unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        match $condition {
            true => {}
            false => return Err($crate::error::invalid!($($message)*)),
        }
    };
}

pub(crate) use {invalid, require};

/// Whether a text may hold the URL of a fleet's store, and so a password.
pub fn has_store_url(text: &str) -> bool {
    let is_scheme = |before: &str| {
        let before = before.to_lowercase();
        ["redis", "rediss", "valkey", "valkeys", "unix"].iter().any(|it| before.ends_with(it))
    };
    text.rsplit("://").skip(1).any(is_scheme)
}

/// A user's text for a message: in quotes, cut short, and with no password and nothing that a terminal
/// would obey.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 80;
    if has_store_url(text) {
        return "(a store's URL)".into();
    }
    let shown: String = text.chars().take(LONGEST).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "…" } else { "" })
}

/// A user's text as one word of a command that is printed for them to run.
pub fn shell_word(text: &str) -> String {
    let shown =
        if text.contains(char::is_control) { text.escape_debug().to_string() } else { text.into() };
    shlex::try_quote(&shown).map(String::from).unwrap_or_default()
}

/// The end of a message about an unknown word: the one that was probably meant, or else all.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    likely(word, known).unwrap_or_else(|| match known.len() {
        ..=30 => format!("write one of {}", known.join(", ")),
        _ => "`shaper show` lists the names".into(),
    })
}

/// The same, if one was probably meant.
pub fn likely(word: &str, known: &[&str]) -> Option<String> {
    let start = |text: &str| String::from_iter(text.chars().take(64)).to_lowercase();
    let word = start(word);
    let (likeness, nearest) = known
        .iter()
        .map(|known| (strsim::jaro_winkler(&word, &start(known)), known))
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.75).then(|| format!("did you mean {}?", quoted(nearest)))
}
