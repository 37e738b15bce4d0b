//! Builds `shaper`'s executables, and finds them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

/// Executables by the name of their target.
pub type Built = BTreeMap<String, PathBuf>;

/// Runs a cargo command that builds, and returns what it built.
pub fn build(sh: &Shell, arguments: &[&str]) -> Result<Built> {
    let messages = cmd!(
        sh,
        "cargo {arguments...} --locked -p shaper --message-format json-render-diagnostics"
    )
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
