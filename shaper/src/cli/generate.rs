use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

/// Write the man pages and shell completions to a folder, for packaging
#[derive(Args)]
pub struct Generate {
    folder: PathBuf,
}

impl Generate {
    pub fn run(self, mut shaper: Command) -> Result<()> {
        let (man, completions) = (self.folder.join("man"), self.folder.join("completions"));
        fs::create_dir_all(&man)?;
        fs::create_dir_all(&completions)?;
        clap_mangen::generate_to(shaper.clone(), man)?;
        for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
            clap_complete::generate_to(shell, &mut shaper, "shaper", &completions)?;
        }
        Ok(())
    }
}
