//! The kernel, and this process's privileges.

use std::fs;
use std::path::Path;

use anyhow::Result;
use shaper_common::abi::{Direction, Features, WAYS};

use super::finding::Finding;
use crate::kernel::Store;
use crate::kernel::program::{self, Options};
use crate::kernel::{clock, privilege};

const NEWER_KERNEL: &str =
    "apt install linux-image-amd64, or your distribution's full kernel, and reboot";

const NEEDS_TC: &str = "--queue, and before Linux 6.6 for --mode tc and out- limits";

/// Each module, its option in the kernel's configuration, and what needs it.
const MODULES: [(&str, &str, &str); 4] = [
    ("sch_ingress", "NET_SCH_INGRESS", NEEDS_TC),
    ("cls_bpf", "NET_CLS_BPF", NEEDS_TC),
    ("veth", "VETH", "--queue"),
    ("sch_fq", "NET_SCH_FQ", "--queue"),
];

/// Whether a setting under `net` is there, and zero.
pub(super) fn is_off(setting: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/net/{setting}")).is_ok_and(|value| value.trim() == "0")
}

pub fn machine() -> Result<Vec<Finding>> {
    let release = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();
    let tick_ms = clock::clocks().tick_ns as f64 / 1e6;
    // Its number says little, since distributions backport. The verifier tells what it can do.
    let mut findings =
        vec![Finding::good("kernel", format!("Linux {release}, with a tick of {tick_ms:.1} ms"))];
    match privilege::missing()?[..] {
        [] => {
            findings.push(Finding::good("privileges", "CAP_NET_ADMIN and CAP_SYS_ADMIN"));
            findings.extend(verifier());
        }
        ref missing => findings.push(Finding::fatal(
            "privileges",
            format!("not root: {} missing", missing.join(" and ")),
            "sudo shaper doctor",
        )),
    }
    if is_off("core/bpf_jit_enable") {
        findings.push(Finding::caution(
            "BPF JIT",
            "off, so each frame costs several times more",
            "sysctl net.core.bpf_jit_enable=1",
        ));
    }
    let inventory = inventory(&release);
    findings.extend(MODULES.map(|(module, option, need)| {
        let marks = [format!("/{module}.ko"), format!("CONFIG_{option}=y")];
        if Path::new("/sys/module").join(module).exists()
            || marks.iter().any(|mark| inventory.contains(mark))
        {
            return Finding::good(module, format!("there for {need}"));
        }
        Finding::caution(
            module,
            format!("not found, and needed for {need}"),
            format!("modprobe {module}; failing that, {NEWER_KERNEL}"),
        )
    }));
    Ok(findings)
}

/// Loads each program, on maps of its own, and attaches it to nothing. That tries every kind of
/// map, helper and instruction that shaper uses.
fn verifier() -> Vec<Finding> {
    let options =
        Options { capacity: WAYS, has_ethernet_header: true, is_set: false, test_tick_ns: 0 };
    let mut programs = match Store::create(options, Features::CODE | Features::OUT) {
        Ok((programs, _)) => programs,
        Err(error) => return vec![Finding::fatal("BPF", format!("{error:#}"), NEWER_KERNEL)],
    };
    let uses = [
        (program::XDP, "native and generic mode"),
        (program::DECIDER, "--mode tc and --queue"),
        (Direction::Out.pick(program::DECIDERS), "out- limits"),
        (Direction::In.pick(program::DIVERTERS), "--queue"),
        (Direction::Out.pick(program::DIVERTERS), "--queue"),
        (program::STAMPER, "--queue"),
    ];
    programs.verify_ahead(&uses.map(|(name, _)| name));
    let refusals = uses.map(|(name, need)| {
        programs.get(name).err().map(|error| format!("needed for {need}: {error:#}"))
    });
    let grade =
        if refusals[..2].iter().all(Option::is_some) { Finding::fatal } else { Finding::caution };
    let found: Vec<_> =
        refusals.into_iter().flatten().map(|text| grade("BPF", text, NEWER_KERNEL)).collect();
    if found.is_empty() {
        vec![Finding::good("BPF", "the kernel accepts shaper's programs")]
    } else {
        found
    }
}

/// The kernel's lists of its modules, and its configuration. Asking for a module would load it.
fn inventory(release: &str) -> String {
    let lists = ["dep", "builtin"]
        .map(|list| fs::read_to_string(format!("/lib/modules/{release}/modules.{list}")));
    let configuration = fs::File::open("/proc/config.gz")
        .and_then(|file| std::io::read_to_string(flate2::read::GzDecoder::new(file)));
    lists.into_iter().chain([configuration]).flatten().collect()
}
