//! Lints and tests: here, and then in a virtual machine for each of Debian's kernels.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::{Built, build};
use crate::vm::Kernel;
use crate::{dist, ebpf, layout, setup, vm};

/// What the tests run beside shaper.
const PACKAGES: [&str; 9] = [
    "iproute2",
    "util-linux",
    "tshark",
    "tmux",
    "systemd",
    "openssl",
    "bsdutils",
    "nftables",
    "python3",
];

/// The kernel tests that mostly wait for the verifier, which needs one core.
const LIGHT_TESTS: [&str; 12] = [
    "attaching::",
    "bans::",
    "changes::",
    "clocked::",
    "frames::",
    "hooks::",
    "lists::",
    "observing::",
    "outgoing::",
    "serving::",
    "takeover::",
    "ticks::",
];

fn build_tests(sh: &Shell) -> Result<Built> {
    build(
        sh,
        &["test", "--no-run", "--test", "offline", "--test", "kernel", "--test", "production"],
    )
}

pub fn lint(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --check --manifest-path shaper/fuzz/Cargo.toml").run()?;
    cmd!(sh, "cargo clippy --locked --workspace --all-targets -- -Dwarnings").run()?;
    cmd!(
        sh,
        "cargo clippy --locked --manifest-path shaper/fuzz/Cargo.toml --target-dir target -- -Dwarnings"
    )
    .run()?;
    ebpf::clippy(sh)?;
    layout::check(sh)?;
    ebpf::check(sh)
}

pub fn here(sh: &Shell) -> Result<()> {
    setup::packages(sh, &PACKAGES)?;
    let tools = [
        setup::unpacked(sh, "prometheus")?.join("usr/bin"),
        setup::unpacked(sh, "fail2ban")?.join("usr/bin"),
        setup::conda(sh, "kubernetes", &["kubernetes-server", "kubernetes-client", "etcd"])?
            .join("bin"),
    ];
    // With `CI` set, a test that cannot run fails.
    let variables = [
        "CI=true".to_owned(),
        format!("SHAPER_TOOLS={}", std::env::join_paths(tools)?.display()),
        format!("SHAPER_DEB={}", dist::package(sh)?.display()),
    ];
    cmd!(sh, "cargo test --locked -p shaper-common -p xtask").run()?;
    let built = build_tests(sh)?;
    for suite in ["offline", "kernel", "production"] {
        let threads = (suite != "offline").then_some("--test-threads=1");
        setup::as_root(sh, &variables, &built[suite])?.args(threads).run()?;
    }
    Ok(())
}

/// Emulation is slow, so the machines run the light tests side by side. The others need both cores.
/// The oldest kernel runs them all, and the recent one those of queues, which the host may not.
pub fn on_both_kernels(sh: &Shell) -> Result<()> {
    in_machines(sh, &Kernel::ALL, &LIGHT_TESTS.join(" "))?;
    in_machines(sh, &[Kernel::Floor], &format!("--skip {}", LIGHT_TESTS.join(" --skip ")))?;
    in_machines(sh, &[Kernel::Recent], "queues:: routing::")
}

/// Runs the kernel tests that `filters` select, on all of `kernels` at once.
pub fn in_machines(sh: &Shell, kernels: &[Kernel], filters: &str) -> Result<()> {
    let built = build_tests(sh)?;
    let programs = [built["kernel"].clone(), built["shaper"].clone()];
    let tests = format!("{} --test-threads=1 --color=never", programs[0].display());
    let script = format!(
        "export CI=true SHAPER_EMULATED=1
        fq=$(echo /lib/modules/*/sch_fq.ko)
        mv $fq /tmp
        {tests} --ignored without_fq
        mv /tmp/sch_fq.ko $fq
        {tests} --include-ignored --skip without_fq {filters}"
    );
    vm::run(sh, kernels, &programs, &script).map(drop)
}
