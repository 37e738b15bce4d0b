//! The `.deb`, which cargo-deb makes as `shaper/Cargo.toml` says, and a tarball of the same files.

use std::env::current_exe;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CARGO_DEB: &str = "3.8.0";
const FOLDER: &str = "target/dist";
const PACKAGES: [&str; 1] = ["dpkg-dev"];

/// Returns the path of the `.deb`.
pub fn package(sh: &Shell) -> Result<PathBuf> {
    setup::packages(sh, &PACKAGES)?;
    let binary = &cargo::build(sh, &["build", "--release"])?["shaper"];
    let dist = sh.current_dir().join(FOLDER);
    sh.remove_path(&dist)?;
    let generated = sh.create_dir(dist.join("generated"))?;
    cmd!(sh, "{binary} generate {generated}").quiet().run()?;

    let (cargo_deb, deb, architecture) = (cargo_deb(sh)?, deb_path(sh)?, architecture(sh)?);
    cmd!(sh, "{cargo_deb} --quiet --package shaper --no-build --no-strip --output {deb}")
        .quiet()
        .ignore_stdout()
        .run()?;
    let tarball = dist.join(format!("shaper-{VERSION}-linux-{architecture}.tar.gz"));
    let files = cmd!(sh, "dpkg-deb --fsys-tarfile {deb}").output()?.stdout;
    sh.write_file(&tarball, cmd!(sh, "gzip -n").stdin(files).output()?.stdout)?;
    eprintln!("wrote {} and {}", deb.display(), tarball.display());
    Ok(deb)
}

/// As [`package`], in the CPU time that `work` leaves.
pub fn package_beside(sh: &Shell, work: impl FnOnce() -> Result<()>) -> Result<PathBuf> {
    // `work` may install packages too, and apt serves one at a time.
    setup::packages(sh, &PACKAGES)?;
    let xtask = current_exe()?;
    let mut build = Command::from(cmd!(sh, "chrt --idle 0 {xtask} dist"));
    let mut build = build.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let worked = work();
    let is_built = build.wait()?.success();
    worked?;
    // A second try shows what is wrong.
    if is_built { deb_path(sh) } else { package(sh) }
}

fn architecture(sh: &Shell) -> Result<String> {
    Ok(cmd!(sh, "dpkg --print-architecture").read()?)
}

fn deb_path(sh: &Shell) -> Result<PathBuf> {
    Ok(sh.current_dir().join(FOLDER).join(format!("shaper_{VERSION}_{}.deb", architecture(sh)?)))
}

fn cargo_deb(sh: &Shell) -> Result<PathBuf> {
    let root = setup::cache(sh)?.join(format!("cargo-deb-{CARGO_DEB}"));
    let program = root.join("bin/cargo-deb");
    if !program.exists() {
        // It is run once, so a quick build serves better than a quick program.
        cmd!(sh, "cargo install cargo-deb --version {CARGO_DEB} --locked --debug --root {root}")
            .run()?;
    }
    Ok(program)
}
