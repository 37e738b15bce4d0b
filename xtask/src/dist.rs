//! Static programs, and their packages. cargo-deb makes the `.deb` as `shaper/Cargo.toml` says, and the `.rpm`
//! and the tarball have its files.

use std::env::current_exe;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::{self, Built};
use crate::setup;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const CARGO_DEB: &str = "3.8.0";
const FOLDER: &str = "target/dist";
const PACKAGES: [&str; 2] = ["dpkg-dev", "rpm"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

/// The files of one architecture.
pub struct Packages {
    pub program: PathBuf,
    pub deb: PathBuf,
    pub rpm: PathBuf,
    pub tarball: PathBuf,
}

impl Architecture {
    /// For Debian, and for all others.
    const fn names(self) -> [&'static str; 2] {
        match self {
            Self::Amd64 => ["amd64", "x86_64"],
            Self::Arm64 => ["arm64", "aarch64"],
        }
    }

    fn target(self) -> String {
        format!("{}-unknown-linux-musl", self.names()[1])
    }

    /// Runs a cargo command for a release that needs no C library. Rust brings that and the linker, and only
    /// the little C in ring needs a compiler.
    pub fn build(self, sh: &Shell, arguments: &[&str]) -> Result<Built> {
        if self == Self::Arm64 {
            setup::packages(sh, &["gcc-aarch64-linux-gnu", "libc6-dev-arm64-cross"])?;
        }
        let target = self.target();
        cmd!(sh, "rustup --quiet target add {target}").quiet().run()?;
        let word = target.replace('-', "_");
        let _variables = [
            sh.push_env(format!("CC_{word}"), format!("{}-linux-gnu-gcc", self.names()[1])),
            sh.push_env(format!("CARGO_TARGET_{}_LINKER", word.to_uppercase()), "rust-lld"),
        ];
        cargo::build(sh, &[arguments, &["--release", "--target", &target]].concat())
    }

    fn packages(self, sh: &Shell) -> Packages {
        let ([debian, machine], dist) = (self.names(), sh.current_dir().join(FOLDER));
        Packages {
            program: dist.join(format!("shaper-{VERSION}-linux-{debian}")),
            deb: dist.join(format!("shaper_{VERSION}_{debian}.deb")),
            rpm: dist.join(format!("shaper-{VERSION}-1.{machine}.rpm")),
            tarball: dist.join(format!("shaper-{VERSION}-linux-{debian}.tar.gz")),
        }
    }
}

/// This machine runs the first program to write the man pages, so it is always packaged, and given.
pub fn package(sh: &Shell, with_arm64: bool) -> Result<Packages> {
    setup::packages(sh, &PACKAGES)?;
    let dist = sh.current_dir().join(FOLDER);
    sh.remove_path(&dist)?;
    let (generated, mut files) = (sh.create_dir(dist.join("generated"))?, Vec::new());
    for architecture in
        [Architecture::Amd64].into_iter().chain(with_arm64.then_some(Architecture::Arm64))
    {
        let (Packages { program, deb, rpm, tarball }, target) =
            (architecture.packages(sh), architecture.target());
        sh.copy_file(&architecture.build(sh, &["build"])?["shaper"], &program)?;
        if architecture == Architecture::Amd64 {
            cmd!(sh, "{program} generate {generated}").quiet().run()?;
        }
        let (cargo_deb, scratch) = (cargo_deb(sh)?, sh.create_temp_dir()?);
        cmd!(sh, "{cargo_deb} --quiet --package shaper --target {target} --no-build --no-strip --output {deb}").quiet().ignore_stdout().run()?;
        let tree = scratch.path().join("tree");
        cmd!(sh, "dpkg-deb --extract {deb} {tree}").quiet().run()?;
        make_rpm(sh, architecture, &tree, scratch.path())?;
        make_tarball(sh, &tree, &tarball)?;
        files.extend(
            [program, deb, rpm, tarball].map(|it| it.file_name().unwrap_or_default().to_owned()),
        );
    }
    sh.remove_path(generated)?;
    {
        let _inside = sh.push_dir(&dist);
        sh.write_file("SHA256SUMS", cmd!(sh, "sha256sum {files...}").read()? + "\n")?;
    }
    eprintln!("wrote the packages and their checksums to {}", dist.display());
    Ok(Architecture::Amd64.packages(sh))
}

fn make_rpm(sh: &Shell, architecture: Architecture, tree: &Path, scratch: &Path) -> Result<()> {
    let (root, list, machine) = (sh.current_dir(), scratch.join("list"), architecture.names()[1]);
    // The spec names the folders that are shaper's own.
    let others =
        cmd!(sh, "find {tree}/usr -type d -name shaper -prune -o -type f -printf '/usr/%P\n'")
            .read()?;
    sh.write_file(&list, others)?;
    let places = [
        ("_topdir", scratch),
        ("tree", tree),
        ("list", &list),
        ("_rpmdir", &root.join(FOLDER)),
        ("scripts", &root.join("packaging/scripts")),
    ];
    let places = places.map(|(name, path)| format!("--define={name} {}", path.display()));
    let names = [
        format!("--define=release_version {VERSION}"),
        format!("--define=_rpmfilename shaper-{VERSION}-1.{machine}.rpm"),
    ];
    Ok(cmd!(
        sh,
        "rpmbuild -bb --quiet --target {machine} {places...} {names...} packaging/shaper.spec"
    )
    .quiet()
    .ignore_stdout()
    .run()?)
}

/// It is to be unpacked at `/`. So it has no folders, whose modes and links it would replace, and nothing in `/etc`.
fn make_tarball(sh: &Shell, tree: &Path, tarball: &Path) -> Result<()> {
    std::fs::rename(tree.join("etc/shaper"), tree.join("usr/share/shaper/etc"))?;
    let _inside = sh.push_dir(tree);
    let files = cmd!(sh, "find usr -type f").read()?;
    Ok(cmd!(sh, "tar --owner=0 --group=0 -czf {tarball} -T -").stdin(files).quiet().run()?)
}

/// As [`package`] for this machine alone, in the CPU time that `work` leaves.
pub fn package_beside(sh: &Shell, work: impl FnOnce() -> Result<()>) -> Result<Packages> {
    // `work` may install packages too, and apt serves one at a time.
    setup::packages(sh, &PACKAGES)?;
    let xtask = current_exe()?;
    let mut build = Command::from(cmd!(sh, "chrt --idle 0 {xtask} dist --no-arm64"));
    let mut build = build.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let worked = work();
    let is_built = build.wait()?.success();
    worked?;
    // A second try shows what is wrong.
    if is_built { Ok(Architecture::Amd64.packages(sh)) } else { package(sh, false) }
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
