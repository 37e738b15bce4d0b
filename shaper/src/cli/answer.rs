//! What a changing command has to say, once its change is in force and its lock is free.

use anyhow::Result;

use crate::console;

#[must_use]
pub struct Answer {
    pub text: String,
    pub warnings: Vec<String>,
}

impl From<String> for Answer {
    fn from(text: String) -> Self {
        Self { text, warnings: Vec::new() }
    }
}

impl Answer {
    /// For a command that has changed nothing, whose answer is all its work.
    pub fn print(self) -> Result<()> {
        let printed = out!("{}", self.text);
        self.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(printed?)
    }

    /// Exit status 1 says that nothing has changed, so an answer that is lost is no failure.
    pub fn tell(self) {
        if let Err(error) = self.print()
            && !console::is_reader_gone(&error)
        {
            log::warn!("the command is done, but its answer cannot be printed: {error:#}");
        }
    }
}
