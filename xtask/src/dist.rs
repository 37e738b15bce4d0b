//! The `.deb` and the tarball, made from one tree.

use std::path::{Path, PathBuf};

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::{cargo, setup};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Each file of the repository, and the folder that it is installed to.
const FILES: [(&str, &str); 9] = [
    ("packaging/shaper.service", "lib/systemd/system"),
    ("packaging/policy.toml", "etc/shaper"),
    ("packaging/service.env", "etc/shaper"),
    ("packaging/monitoring/alerts.yaml", "usr/share/shaper"),
    ("packaging/monitoring/dashboard.json", "usr/share/shaper"),
    ("packaging/fail2ban/shaper.conf", "usr/share/shaper/fail2ban"),
    ("README.md", "usr/share/doc/shaper"),
    ("LICENSE-MIT", "usr/share/doc/shaper"),
    ("LICENSE-APACHE", "usr/share/doc/shaper"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("shaper.bash", "usr/share/bash-completion/completions"),
    ("shaper.fish", "usr/share/fish/vendor_completions.d"),
    ("_shaper", "usr/share/zsh/vendor-completions"),
];

/// Returns the path of the `.deb`.
pub fn package(sh: &Shell) -> Result<PathBuf> {
    setup::packages(sh, &["dpkg-dev"])?;
    let binary = &cargo::build(sh, &["build", "--release"])?["shaper"];
    let dist = sh.current_dir().join("target/dist");
    sh.remove_path(&dist)?;
    let root = &sh.create_dir(dist.join("root"))?;
    lay_out(sh, root, binary)?;

    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let tarball = dist.join(format!("shaper-{VERSION}-linux-{architecture}.tar.gz"));
    cmd!(sh, "tar --owner=0 --group=0 --sort=name -C {root} -czf {tarball} etc lib usr")
        .quiet()
        .run()?;

    let depends = libraries(sh, &dist, binary)?;
    let control = format!("Version: {VERSION}\nArchitecture: {architecture}\nDepends: {depends}\n");
    for file in sh.read_dir("packaging/debian")? {
        sh.copy_file(file, sh.create_dir(root.join("DEBIAN"))?)?;
    }
    sh.write_file(
        root.join("DEBIAN/control"),
        sh.read_file("packaging/debian/control")? + &control,
    )?;
    cmd!(sh, "chmod -R u+w,go=rX {root}").quiet().run()?;
    let deb = dist.join(format!("shaper_{VERSION}_{architecture}.deb"));
    cmd!(sh, "dpkg-deb --root-owner-group --build {root} {deb}").quiet().ignore_stdout().run()?;
    eprintln!("wrote {} and {}", deb.display(), tarball.display());
    Ok(deb)
}

fn lay_out(sh: &Shell, root: &Path, binary: &Path) -> Result<()> {
    let put = |file: &Path, folder: &str| {
        anyhow::Ok(sh.copy_file(file, sh.create_dir(root.join(folder))?)?)
    };
    put(binary, "usr/bin")?;
    FILES.iter().try_for_each(|(file, folder)| put(file.as_ref(), folder))?;
    sh.read_dir("docs")?.iter().try_for_each(|page| put(page, "usr/share/doc/shaper/docs"))?;

    let scratch = sh.create_temp_dir()?;
    let generated = scratch.path();
    cmd!(sh, "{binary} generate {generated}").quiet().run()?;
    cmd!(sh, "gzip -9nr {generated}/man").quiet().run()?;
    sh.read_dir(generated.join("man"))?
        .iter()
        .try_for_each(|page| put(page, "usr/share/man/man1"))?;
    COMPLETIONS
        .iter()
        .try_for_each(|(file, folder)| put(&generated.join("completions").join(file), folder))
}

/// The packages of the libraries that the binary needs.
fn libraries(sh: &Shell, scratch: &Path, binary: &Path) -> Result<String> {
    // The tool works only in what looks like a source package.
    sh.write_file(scratch.join("debian/control"), "")?;
    let _inside = sh.push_dir(scratch);
    let variable = cmd!(sh, "dpkg-shlibdeps -O {binary}").ignore_stderr().read()?;
    sh.remove_path("debian")?;
    Ok(variable.trim_start_matches("shlibs:Depends=").to_owned())
}
