//! The lints and the tests: those that any Linux can run in a few minutes, and all.

use std::env::current_exe;
use std::path::PathBuf;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::cargo::{self, Built, build};
use crate::dist::{Architecture, Packages};
use crate::vm::{Guest, Kernel};
use crate::{dist, ebpf, layout, setup};

/// What the tests run beside shaper.
const PACKAGES: [&str; 19] = [
    "libevent-2.1-7",
    "libfstrm0",
    "libnghttp2-14",
    "libprotobuf-c1",
    "libpython3.11",
    "libwrap0",
    "openssh-client",
    "dnsmasq-base",
    "dnsperf",
    "ethtool",
    "iproute2",
    "util-linux",
    "tshark",
    "tmux",
    "openssl",
    "bsdutils",
    "nftables",
    "python3",
    "sip-tester",
];

/// What the host's kernel may lack, and the paths that differ most between verifiers.
const RECENT_TESTS: [&str; 6] =
    ["cookies::", "details::", "detours::", "queues::", "routing::", "recipes::"];

const ONLY_IN_FULL: &str = "\
Left to `cargo xtask test --full`, which needs Debian 12:
    rebuilding the eBPF object, and clippy on it and on the fuzzers
    the tests in shaper/tests/production, with nginx, Valkey, Prometheus, Kubernetes and others
    the packages, and the service under systemd
    in virtual machines, all kernel tests on Linux 6.1, and some on 6.12
    the long runs of the tests that repeat something, which ran a twenty-fifth here";

fn build_tests(sh: &Shell) -> Result<Built> {
    build(
        sh,
        &["test", "--no-run", "--test", "offline", "--test", "kernel", "--test", "production"],
    )
}

fn only(filters: &[impl AsRef<str>]) -> Vec<String> {
    filters.iter().map(|filter| format!("--only={}", filter.as_ref())).collect()
}

fn clippy(sh: &Shell, scope: &[&str]) -> Result<()> {
    Ok(cargo::command(sh)
        .args(["clippy", "--locked"])
        .args(scope)
        .args(["--", "-Dwarnings"])
        .run()?)
}

/// Those that need only Rust.
fn plain_lints(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo fmt --all --check").run()?;
    cmd!(sh, "cargo fmt --check --manifest-path shaper/fuzz/Cargo.toml").run()?;
    clippy(sh, &["--workspace", "--all-targets"])?;
    layout::check(sh)?;
    ebpf::check_stack(sh)
}

pub fn lint(sh: &Shell) -> Result<()> {
    plain_lints(sh)?;
    clippy(sh, &["--manifest-path", "shaper/fuzz/Cargo.toml", "--target-dir", "target"])?;
    ebpf::clippy(sh)?;
    ebpf::check(sh)?;
    let suite = setup::as_root(sh, &[], current_exe()?)?.arg("suite");
    Ok(suite.arg(&build_tests(sh)?["kernel"]).args(only(&["verified_within_its_budget"])).run()?)
}

fn unit_tests(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo test --quiet --locked -p shaper-common -p xtask").run()?)
}

pub fn quick(sh: &Shell, filters: &[String]) -> Result<()> {
    if filters.is_empty() {
        plain_lints(sh)?;
        unit_tests(sh)?;
    }
    let built = build_tests(sh)?;
    let suite = setup::as_root(sh, &[], current_exe()?)?.arg("suite");
    suite.args([&built["kernel"], &built["offline"]]).args(only(filters)).run()?;
    println!("{ONLY_IN_FULL}");
    Ok(())
}

pub fn full(sh: &Shell, filters: &[String]) -> Result<()> {
    if !filters.is_empty() {
        return thorough(sh, filters);
    }
    lint(sh)?;
    unit_tests(sh)?;
    thorough(sh, &[])?;
    // Emulated, the timed tests go one at a time and leave a CPU idle. On 6.12 most are timed.
    let made = dist::package_beside(sh, || {
        in_machine(sh, Kernel::Recent, &RECENT_TESTS)?;
        in_machine(sh, Kernel::Floor, &[""; 0])?;
        visitors(sh)
    })?;
    packages(sh, made)
}

/// The path, with the servers that visitors come to.
fn path_with_servers(sh: &Shell) -> Result<String> {
    setup::packages(sh, &PACKAGES)?;
    let folder = |package| Ok(setup::unpacked(sh, package)?.join("usr/sbin"));
    let folders: Result<Vec<_>> =
        ["nginx", "openssh-server", "nsd", "unbound"].into_iter().map(folder).collect();
    Ok(format!("{}:{}", std::env::join_paths(folders?)?.display(), setup::path(sh)?))
}

/// Every test that this machine's kernel can run.
fn thorough(sh: &Shell, filters: &[String]) -> Result<()> {
    let path = path_with_servers(sh)?;
    let kubernetes = ["kubernetes-server", "kubernetes-client", "etcd"];
    let tools = [
        setup::unpacked(sh, "prometheus")?.join("usr/bin"),
        setup::unpacked(sh, "fail2ban")?.join("usr/bin"),
        setup::conda(sh, "kubernetes", &kubernetes)?.join("bin"),
        setup::valkey(sh)?,
    ];
    let path = format!("{}:{path}", std::env::join_paths(tools)?.display());
    let variables = ["SHAPER_THOROUGH=1".to_owned(), format!("PATH={path}")];
    let built = build_tests(sh)?;
    let suite = setup::as_root(sh, &variables, current_exe()?)?.args(["suite", "--strict"]);
    Ok(suite
        .args(["kernel", "production", "offline"].map(|it| &built[it]))
        .args(only(filters))
        .run()?)
}

/// A service with one bucket, which must hold its frames.
const IN_A_TINY_MACHINE: &str = "
    echo '[rules.default]
    rate = \"1/day\"
    burst = 3' > /policy.toml
    ip link set lo up
    $shaper serve lo --config /policy.toml --max-sources 4096 2>/log &
    until grep serving /log; do kill -0 $!; sleep 1; done
    ping -c 4 -i 0.2 -W 1 127.0.0.1 | grep ' 1 packets received'
    kill -0 $!
    grep MemAvailable /proc/meminfo";

pub fn packages(sh: &Shell, Packages { program, deb, rpm, tarball }: Packages) -> Result<()> {
    let script = format!("shaper={}{IN_A_TINY_MACHINE}", program.display());
    let files = std::slice::from_ref(&program);
    Kernel::Floor.run(sh, Guest::Tiny, files, &script)?;
    Kernel::Floor.run(sh, Guest::Empty, files, &format!("{} demo", program.display()))?;
    let path = PathBuf::from(format!("{}:{}", setup::valkey(sh)?.display(), setup::path(sh)?));
    let variables = [
        ("PATH", path),
        ("SHAPER_PROGRAM", program),
        ("SHAPER_RPM", rpm),
        ("SHAPER_TARBALL", tarball),
    ];
    let variables = variables.map(|(name, path)| format!("{name}={}", path.display()));
    let suite = setup::as_root(sh, &variables, current_exe()?)?.args(["suite", "--strict"]);
    suite
        .arg(&build_tests(sh)?["production"])
        .args(only(&["packages::", "a_password_and_tls"]))
        .run()?;
    under_systemd(sh, deb)
}

pub fn on_arm64(sh: &Shell) -> Result<()> {
    let built = Architecture::Arm64.build(sh, &["test", "--no-run", "--test", "kernel"])?;
    let files = [built["kernel"].clone(), built["shaper"].clone()];
    let script = format!(
        "{} --ignored --test-threads 1 --nocapture from_two_cpus tiers::every_tier_gives",
        files[0].display()
    );
    Kernel::Arm64.run(sh, Guest::Bare, &files, &script).map(drop)
}

fn under_systemd(sh: &Shell, deb: PathBuf) -> Result<()> {
    let built = build_tests(sh)?;
    let files = [current_exe()?, built["production"].clone(), built["shaper"].clone(), deb];
    let [xtask, tests, _, deb] = files.each_ref().map(|file| file.display());
    let script = format!(
        "run() {{ SHAPER_DEB={deb} {xtask} suite --strict {tests} --only service::$1; }}
        if [ -e /rebooted ]; then run after_a_reboot; run the_package; else touch /rebooted; run before_a_reboot; fi"
    );
    Kernel::Floor.run(sh, Guest::Debian, &files, &script).map(drop)
}

pub fn visitors(sh: &Shell) -> Result<()> {
    let (path, built) = (path_with_servers(sh)?, build_tests(sh)?);
    let mut files = vec![current_exe()?, built["production"].clone(), built["shaper"].clone()];
    for name in ["nginx", "sshd", "ssh-keygen", "nsd", "unbound", "dnsperf"] {
        files.push(setup::find(&path, name).with_context(|| format!("{name} is missing"))?);
    }
    let script = format!(
        "mkdir -p /etc
        printf 'root:x:0:0::/:\\nnobody:x:65534:65534::/:\\n' > /etc/passwd
        echo root:x:0: > /etc/group
        chmod 1777 /tmp
        PATH={path}:$PATH {} suite --strict {} --only visitors::",
        files[0].display(),
        files[1].display()
    );
    Kernel::Floor.run(sh, Guest::Bare, &files, &script).map(drop)
}

pub fn in_machine(sh: &Shell, kernel: Kernel, filters: &[impl AsRef<str>]) -> Result<()> {
    let built = build_tests(sh)?;
    let programs = [current_exe()?, built["kernel"].clone(), built["shaper"].clone()];
    let suite = format!("{} suite --strict {}", programs[0].display(), programs[1].display());
    // That test comes first, while nothing has loaded the module.
    let script = format!(
        "fq=$(echo /lib/modules/*/sch_fq.ko)
        mv $fq /tmp
        {suite} --only without_fq
        mv /tmp/sch_fq.ko $fq
        {suite} --skip without_fq {}",
        only(filters).join(" ")
    );
    kernel.run(sh, Guest::Bare, &programs, &script).map(drop)
}
