//! Finds what stands in shaper's way, without changing anything.

mod interface;
mod machine;

pub use interface::interface;
pub use machine::machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Good,
    /// shaper works, but slower or without some feature.
    Caution,
    Fatal,
}

pub struct Finding {
    pub grade: Grade,
    pub subject: &'static str,
    pub text: String,
    pub mend: Option<String>,
}

impl Finding {
    fn good(subject: &'static str, text: impl Into<String>) -> Self {
        Self { grade: Grade::Good, subject, text: text.into(), mend: None }
    }

    fn caution(subject: &'static str, text: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { grade: Grade::Caution, subject, text: text.into(), mend: Some(mend.into()) }
    }

    fn fatal(subject: &'static str, text: impl Into<String>, mend: impl Into<String>) -> Self {
        Self { grade: Grade::Fatal, ..Self::caution(subject, text, mend) }
    }
}
