//! What a source, a subnet or a total has spent.

use crate::abi::{Total, Word};

pub trait Account: Copy {
    /// A [`crate::abi::Status`].
    fn status(&self) -> &Word;

    /// By [`crate::abi::Unit`]. Asking for one can cost a lookup.
    fn word(&self, unit: usize) -> Option<&Word>;
}

impl Account for &Total {
    #[inline(always)]
    fn status(&self) -> &Word {
        &self.status
    }

    #[inline(always)]
    fn word(&self, unit: usize) -> Option<&Word> {
        self.words.get(unit)
    }
}
