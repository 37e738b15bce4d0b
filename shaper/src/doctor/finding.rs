//! One thing that a check found, and its mend.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grade {
    Good,
    /// It does no harm as things stand, but would if they changed.
    Note,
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
    /// As another command than `doctor` says it.
    pub fn warning(&self) -> String {
        format!("{}; mend: {}", self.text, self.mend.as_deref().unwrap_or_default())
    }

    pub fn good(subject: &'static str, text: impl Into<String>) -> Self {
        Self { grade: Grade::Good, subject, text: text.into(), mend: None }
    }

    pub(super) fn note(subject: &'static str, text: impl Into<String>) -> Self {
        Self { grade: Grade::Note, ..Self::good(subject, text) }
    }

    pub(super) fn caution(
        subject: &'static str,
        text: impl Into<String>,
        mend: impl Into<String>,
    ) -> Self {
        Self { grade: Grade::Caution, subject, text: text.into(), mend: Some(mend.into()) }
    }

    /// Makes it a plain remark, where it does no harm as things stand.
    pub(super) fn only_if(self, matters: bool) -> Self {
        if matters {
            self
        } else {
            Self::note(self.subject, self.text + "; no harm as it is attached")
        }
    }

    pub(super) fn fatal(
        subject: &'static str,
        text: impl Into<String>,
        mend: impl Into<String>,
    ) -> Self {
        Self { grade: Grade::Fatal, ..Self::caution(subject, text, mend) }
    }
}
