//! The `.deb`, which cargo-deb makes as `shaper/Cargo.toml` says, and a tarball of the same files.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CARGO_DEB: &str = "3.8.0";

/// Returns the path of the `.deb`.
pub fn package(sh: &Shell) -> Result<PathBuf> {
    setup::packages(sh, &["dpkg-dev"])?;
    let binary = &cargo::build(sh, &["build", "--release"])?["shaper"];
    let dist = sh.current_dir().join("target/dist");
    sh.remove_path(&dist)?;
    let generated = sh.create_dir(dist.join("generated"))?;
    cmd!(sh, "{binary} generate {generated}").quiet().run()?;

    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let (cargo_deb, deb) =
        (cargo_deb(sh)?, dist.join(format!("shaper_{VERSION}_{architecture}.deb")));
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
