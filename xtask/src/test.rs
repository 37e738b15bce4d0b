//! Lints and tests: here, and then in a virtual machine for each of Debian's kernels.

use anyhow::Result;
use xshell::{Shell, cmd};

use crate::cargo::{Built, build};
use crate::vm::Kernel;
use crate::{dist, ebpf, layout, setup, vm};

/// What the tests run beside shaper.
const PACKAGES: [&str; 10] = [
    "ethtool",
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

/// The kernel tests that mostly wait for the verifier, which needs one core, in two even halves.
const LIGHT_TESTS: [&str; 2] = [
    "attaching:: bans:: changes:: clocked:: details:: frames:: replies::",
    "hooks:: lists:: observing:: outgoing:: serving:: takeover:: ticks::",
];
/// Those of what the host's kernel may lack, and of the paths that differ most between verifiers.
const RECENT_TESTS: &str = "cookies:: details:: queues:: routing::";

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
        setup::unpacked(sh, "nginx")?.join("usr/sbin"),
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

/// The oldest kernel runs every test. Emulation is slow, so two machines share the light ones. The others
/// need both cores.
pub fn on_both_kernels(sh: &Shell) -> Result<()> {
    let light = LIGHT_TESTS.iter().flat_map(|half| half.split(' '));
    let others: String = light.map(|filter| format!(" --skip {filter}")).collect();
    in_machines(sh, Kernel::Floor, &LIGHT_TESTS)?;
    in_machines(sh, Kernel::Floor, &[&others])?;
    in_machines(sh, Kernel::Recent, &[RECENT_TESTS])
}

/// Runs the kernel tests that each of `filters` selects in a machine of its own, all at once.
pub fn in_machines(sh: &Shell, kernel: Kernel, filters: &[&str]) -> Result<()> {
    let built = build_tests(sh)?;
    let programs = [built["kernel"].clone(), built["shaper"].clone()];
    let tests =
        format!("{} --test-threads=1 --color=never --include-ignored", programs[0].display());
    let script = |filters| {
        format!(
            "export CI=true SHAPER_EMULATED=1 fq=$(echo /lib/modules/*/sch_fq.ko)
            if {tests} --list {filters} | grep -q without_fq; then
                mv $fq /tmp
                {tests} without_fq
                mv /tmp/sch_fq.ko $fq
            fi
            {tests} --skip without_fq {filters}"
        )
    };
    vm::run(sh, kernel, &programs, &Vec::from_iter(filters.iter().map(script))).map(drop)
}
