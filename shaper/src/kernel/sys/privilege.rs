//! The capabilities that shaper needs.

use anyhow::{Result, ensure};

/// Hooks and devices take the first. Finding a program's maps by id takes the second, which also
/// covers loading programs.
const NEEDED: [(&str, u32); 2] = [("CAP_NET_ADMIN", 12), ("CAP_SYS_ADMIN", 21)];

pub fn missing() -> Result<Vec<&'static str>> {
    let effective = procfs::process::Process::myself()?.status()?.capeff;
    Ok(NEEDED
        .into_iter()
        .filter(|(_, bit)| effective >> bit & 1 == 0)
        .map(|(name, _)| name)
        .collect())
}

pub fn require() -> Result<()> {
    let missing = missing()?;
    ensure!(
        missing.is_empty(),
        "this command needs root ({}): run it with sudo",
        missing.join(" and ")
    );
    Ok(())
}
