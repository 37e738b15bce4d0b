//! Boots Debian's kernels in QEMU and runs a script there: with KVM where that works, else emulated.
//!
//! Files keep the paths that they have here, so a test finds the shaper binary where cargo said.
//! The machine has two network cards, wired only to each other.

mod image;
mod qemu;

use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::Shell;

pub use self::image::{Guest, Kernel};
use self::qemu::Qemu;

impl Kernel {
    /// Runs a shell script as root in a machine that has `files`. Gives what it printed.
    pub fn run(self, sh: &Shell, guest: Guest, files: &[PathBuf], script: &str) -> Result<String> {
        let qemu = match self {
            Self::Arm64 => Qemu::for_arm64(sh)?,
            _ => Qemu::find(sh, || self.pack(sh, Guest::Bare, &[], ""))?,
        };
        let script = format!("export SHAPER_TEST_MACHINE={}\n{script}", qemu.kind());
        let image = self.pack(sh, guest, files, &script)?;
        eprintln!("booting Linux {} ({})", image.release, qemu.kind());
        let boots = if guest == Guest::Debian { 2 } else { 1 };
        let printed: Result<String> = (0..boots).map(|_| qemu.boot(&image)).collect();
        printed.with_context(|| format!("on Linux {}", image.release))
    }
}
