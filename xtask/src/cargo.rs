//! Builds `shaper`'s executables, and finds them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Cmd, Shell, cmd};

/// Executables by the name of their target.
pub type Built = BTreeMap<String, PathBuf>;

/// Cargo, without the variables that describe xtask's own package. The build script of ring watches
/// those, and would have shaper rebuilt after each cargo command that is typed by hand.
pub fn command(sh: &Shell) -> Cmd<'_> {
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names
        .filter(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_"))
        .fold(cmd!(sh, "cargo"), Cmd::env_remove)
}

/// Runs a cargo command that builds, and returns what it built.
pub fn build(sh: &Shell, arguments: &[&str]) -> Result<Built> {
    let messages = command(sh)
        .args(arguments)
        .args(["--locked", "-p", "shaper", "--message-format", "json-render-diagnostics"])
        .read()?;
    let executable = |line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some((
            message["target"]["name"].as_str()?.to_owned(),
            message["executable"].as_str()?.into(),
        ))
    };
    Ok(messages.lines().filter_map(executable).collect())
}
