//! Installs what the tasks need: Debian packages system-wide, the rest under `~/.cache/shaper`.

use std::ffi::OsStr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::{Cmd, Shell, cmd};

pub fn cache(sh: &Shell) -> Result<PathBuf> {
    let base = sh.var("XDG_CACHE_HOME").or_else(|_| sh.var("HOME").map(|home| home + "/.cache"))?;
    Ok(sh.create_dir(PathBuf::from(base).join("shaper"))?)
}

pub fn succeeds(command: Cmd) -> bool {
    command.quiet().ignore_stdout().ignore_stderr().run().is_ok()
}

/// The search path, with the folders of root's tools.
pub fn path(sh: &Shell) -> Result<String> {
    Ok(format!("{}:/usr/sbin:/sbin", sh.var("PATH")?))
}

/// A command that runs as root, with these variables and with the system's tools on its path.
pub fn as_root<'a>(
    sh: &'a Shell,
    variables: &[String],
    program: impl AsRef<OsStr>,
) -> Result<Cmd<'a>> {
    let sudo = (!rustix::process::geteuid().is_root()).then_some("sudo");
    let path = format!("PATH={}", path(sh)?);
    Ok(cmd!(sh, "env {sudo...} env {path} {variables...}").arg(program).quiet())
}

/// Makes sure that apt knows today's packages.
pub fn update_apt(sh: &Shell) -> Result<()> {
    // A broken third-party source fails the update, and spoils nothing that we need.
    Ok(as_root(sh, &[], "apt-get")?.args(["update", "-qq"]).ignore_status().run()?)
}

pub fn packages(sh: &Shell, names: &[&str]) -> Result<()> {
    let is_installed = |name: &str| {
        let format = "${db:Status-Status}";
        cmd!(sh, "dpkg-query -W -f {format} {name}")
            .ignore_stderr()
            .read()
            .is_ok_and(|s| s == "installed")
    };
    let missing: Vec<_> = names.iter().filter(|name| !is_installed(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    ensure!(
        succeeds(cmd!(sh, "apt-get --version")),
        "this task installs Debian 12's packages {missing:?}; run it on Debian or in a container of it"
    );
    eprintln!("installing {missing:?}");
    update_apt(sh)?;
    let apt = as_root(sh, &["DEBIAN_FRONTEND=noninteractive".into()], "apt-get")?;
    Ok(apt.args(["install", "-qq", "--no-install-recommends"]).args(missing).run()?)
}

/// Unpacks a Debian package without installing it, so that no service starts and no kernel is added.
pub fn unpacked(sh: &Shell, name: &str) -> Result<PathBuf> {
    unpack(sh, name, || Ok(Vec::new()))
}

/// The same, from the backports on the machine's mirror. The machine's own sources stay as they are.
pub fn unpacked_backport(sh: &Shell, name: &str) -> Result<PathBuf> {
    unpack(sh, name, || own_sources(sh, "bookworm-backports", "amd64"))
}

/// The same for arm64. Of a metapackage, it gives the first that it depends on.
pub fn unpacked_for_arm64(sh: &Shell, name: &str, is_meta: bool) -> Result<PathBuf> {
    let options = own_sources(sh, "bookworm", "arm64")?;
    let listing = cmd!(sh, "apt-cache depends {name}").args(&options).read()?;
    let real = listing.split_whitespace().nth(2).filter(|_| is_meta).unwrap_or(name);
    unpack(sh, &format!("{real}:arm64"), || Ok(options))
}

/// The options with which apt finds these packages, and no others.
fn own_sources(sh: &Shell, release: &str, architecture: &str) -> Result<Vec<String>> {
    let state = sh.create_dir(cache(sh)?.join(format!("{release}-{architecture}")))?;
    sh.create_dir(state.join("lists/partial"))?;
    sh.write_file(state.join("sources.list"), format!("deb {} {release} main", mirror(sh)?))?;
    let state = state.display();
    let options = vec![
        format!("-oDir::Etc::SourceList={state}/sources.list"),
        "-oDir::Etc::SourceParts=-".into(),
        format!("-oDir::State::Lists={state}/lists"),
        format!("-oDir::Cache={state}"),
        format!("-oAPT::Default-Release={release}"),
        format!("-oAPT::Architecture={architecture}"),
        format!("-oAPT::Architectures={architecture}"),
    ];
    cmd!(sh, "apt-get update -qq").args(&options).quiet().run()?;
    Ok(options)
}

/// Where this machine gets Debian 12 from.
fn mirror(sh: &Shell) -> Result<String> {
    let mirrors =
        cmd!(sh, "apt-get indextargets --format $(REPO_URI) 'Codename: bookworm' 'Label: Debian'")
            .read()?;
    Ok(mirrors.lines().next().context("apt has no mirror of Debian 12")?.to_owned())
}

/// The archive of a small Debian 12 with these packages.
pub fn debian(sh: &Shell, names: &[&str]) -> Result<PathBuf> {
    let archive = cache(sh)?.join(format!("debian-{}.tar", names.join("-")));
    if !archive.exists() {
        packages(sh, &["mmdebstrap"])?;
        update_apt(sh)?;
        let partial = cache(sh)?.join("partial.tar");
        as_root(sh, &[], "mmdebstrap")?
            .args(["--quiet", "--variant=essential", &format!("--include={}", names.join(","))])
            .args(["bookworm".as_ref(), partial.as_os_str(), mirror(sh)?.as_ref()])
            .run()?;
        std::fs::rename(partial, &archive)?;
    }
    Ok(archive)
}

/// `prepare_apt` runs only if the package must be fetched, and gives the options that find it.
fn unpack(
    sh: &Shell,
    name: &str,
    prepare_apt: impl FnOnce() -> Result<Vec<String>>,
) -> Result<PathBuf> {
    let folder = cache(sh)?.join(name);
    if !folder.exists() {
        update_apt(sh)?;
        let options = prepare_apt()?;
        let scratch = sh.create_dir(cache(sh)?.join("download"))?;
        let _inside = sh.push_dir(&scratch);
        sh.remove_path(&scratch)?;
        sh.create_dir(&scratch)?;
        cmd!(sh, "apt-get download -qq {options...} {name}").run()?;
        let package = sh.read_dir(".")?.pop().context("apt-get downloaded nothing")?;
        cmd!(sh, "dpkg -x {package} root").run()?;
        std::fs::rename(scratch.join("root"), &folder)?;
        sh.remove_path(&scratch)?;
    }
    Ok(folder)
}

/// A folder with these conda-forge packages in it.
pub fn conda(sh: &Shell, name: &str, packages: &[&str]) -> Result<PathBuf> {
    let folder = cache(sh)?.join(name);
    let done = folder.join("complete");
    if !done.exists() {
        cmd!(sh, "micromamba create -q -y -p {folder} -c conda-forge {packages...}")
            .run()
            .with_context(|| {
                format!("cannot get {packages:?} from conda-forge; is micromamba installed?")
            })?;
        sh.write_file(done, "")?;
    }
    Ok(folder)
}

/// A folder with `valkey-server`, and nothing else that conda brings.
pub fn valkey(sh: &Shell) -> Result<PathBuf> {
    let installed = conda(sh, "valkey", &["valkey-server"])?;
    let folder = sh.create_dir(installed.join("alone"))?;
    cmd!(sh, "ln -sf {installed}/bin/valkey-server {folder}").quiet().run()?;
    Ok(folder)
}

/// Where a program is, on a search path.
pub fn find(path: &str, program: &str) -> Option<PathBuf> {
    std::env::split_paths(path).map(|folder| folder.join(program)).find(|it| it.is_file())
}
