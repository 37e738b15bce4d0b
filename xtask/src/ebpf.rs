//! Builds the eBPF programs with one pinned compiler and linker, so that all get the same object.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use object::{Object, ObjectSection};
use xshell::{Cmd, Shell, cmd};

use crate::setup::{self, succeeds};
use crate::stack;

const RUST: &str = "1.95.0";
const LINKER: &str = "0.13.0";
const LLVM: &str = "22";
const TARGET: &str = "bpfel-unknown-none";
const COMMITTED: &str = "shaper/src/kernel/store/limiter.bpf.o";

/// Rebuilds the committed object.
pub fn update(sh: &Shell) -> Result<()> {
    sh.copy_file(build(sh, "limiter")?, COMMITTED)?;
    eprintln!("wrote {COMMITTED}");
    check_stack(sh)
}

pub fn check_stack(sh: &Shell) -> Result<()> {
    stack::check(sh, COMMITTED.as_ref())
}

pub fn check(sh: &Shell) -> Result<()> {
    let (built, committed) =
        (sections(sh, &build(sh, "limiter")?)?, sections(sh, COMMITTED.as_ref())?);
    ensure!(
        built == committed,
        "{COMMITTED} is not what the source builds to: run `cargo xtask build-ebpf` and commit it"
    );
    eprintln!("{COMMITTED} is what the source builds to");
    Ok(())
}

pub fn clippy(sh: &Shell) -> Result<()> {
    Ok(cargo(sh, "clippy")?.args(["--", "-Dwarnings"]).run()?)
}

/// Builds one of `shaper-ebpf`'s binaries, and returns its object without DWARF, or the relocations of `.BTF.ext`,
/// which aya would read and never apply.
pub fn build(sh: &Shell, binary: &str) -> Result<PathBuf> {
    cargo(sh, "build")?.args(["--bin", binary]).run()?;
    let built = sh.current_dir().join(format!("target/bpf/{TARGET}/ebpf/{binary}"));
    let stripped = built.with_extension("o");
    cmd!(sh, "llvm-objcopy-{LLVM} --strip-debug --remove-section .rel.BTF.ext {built} {stripped}")
        .quiet()
        .run()?;
    Ok(stripped)
}

/// All of an object but its symbols' names, which hold a hash of the folder that it was built in.
fn sections(sh: &Shell, path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
    let bytes = sh.read_binary_file(path)?;
    let mut sections = Vec::new();
    for section in object::File::parse(&*bytes)?.sections() {
        if !matches!(section.name()?, ".symtab" | ".strtab") {
            sections.push((section.name()?.to_owned(), section.data()?.to_vec()));
        }
    }
    Ok(sections)
}

fn cargo<'a>(sh: &'a Shell, subcommand: &str) -> Result<Cmd<'a>> {
    let toolchain = &toolchain(sh)?;
    let library = rust_source(sh, toolchain)?;
    let cargo_home =
        sh.var("CARGO_HOME").or_else(|_| sh.var("HOME").map(|home| home + "/.cargo"))?;
    let mut flags = vec![
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        "-Ctarget-cpu=v3".to_owned(),
        format!("-Clinker={}", linker(sh)?.display()),
        "-Clink-arg=--btf".to_owned(),
        "-Clink-arg=--cpu-features=+allows-misaligned-mem-access".to_owned(),
        format!("--remap-path-prefix={}=.", sh.current_dir().display()),
        format!("--remap-path-prefix={}=rust", library.display()),
    ];
    cmd!(sh, "cargo fetch --quiet --locked").quiet().run()?;
    for registry in sh.read_dir(format!("{cargo_home}/registry/src"))? {
        flags.push(format!("--remap-path-prefix={}=crates", registry.display()));
    }
    Ok(cmd!(
        sh,
        "env {toolchain...} cargo {subcommand} --quiet --locked -p shaper-ebpf --features bpf"
    )
    .args([
        "--profile",
        "ebpf",
        "--target",
        TARGET,
        "--target-dir",
        "target/bpf",
        "-Zbuild-std=core",
    ])
    .env("RUSTC_BOOTSTRAP", "1")
    .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
    .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
    .quiet())
}

/// The words that put a command under the pinned compiler.
fn toolchain(sh: &Shell) -> Result<Vec<&'static str>> {
    if cmd!(sh, "rustc --version").read()?.starts_with(&format!("rustc {RUST} ")) {
        return Ok(Vec::new());
    }
    if !succeeds(cmd!(sh, "rustup run {RUST} cargo clippy --version")) {
        cmd!(sh, "rustup toolchain install {RUST} --profile minimal --component clippy").run()?;
    }
    Ok(vec!["rustup", "run", RUST])
}

/// The source of `core`, from rustup or else from conda-forge.
fn rust_source(sh: &Shell, toolchain: &[&str]) -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let in_sysroot =
        Path::new(&cmd!(sh, "env {toolchain...} rustc --print sysroot").read()?).join(LIBRARY);
    let name = format!("rust-src-{RUST}");
    let from_conda = setup::cache(sh)?.join(&name).exists();
    if in_sysroot.exists()
        || (!from_conda && succeeds(cmd!(sh, "env {toolchain...} rustup component add rust-src")))
    {
        return Ok(in_sysroot);
    }
    Ok(setup::conda(sh, &name, &[&format!("rust-src={RUST}")])?.join(LIBRARY))
}

fn linker(sh: &Shell) -> Result<PathBuf> {
    setup::packages(sh, &[&format!("llvm-{LLVM}"), &format!("llvm-{LLVM}-dev")])?;
    let root = setup::cache(sh)?.join(format!("bpf-linker-{LINKER}"));
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        // LLVM does the work, so a quick build costs little.
        cmd!(sh, "cargo install bpf-linker --version {LINKER} --locked --debug --root {root} --no-default-features --features llvm-{LLVM}")
            .env("PATH", format!("/usr/lib/llvm-{LLVM}/bin:{}", sh.var("PATH")?))
            .run()?;
    }
    Ok(linker)
}
