//! Runs the benchmark: here or, for what needs other qdiscs, in a virtual machine for each kernel.

use anyhow::Result;
use clap::ValueEnum;
use xshell::{Shell, cmd};

use crate::vm::{Guest, Kernel};
use crate::{cargo, ebpf, setup};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Part {
    Recipes,
    Sets,
    Network,
    Carried,
    Countries,
    Cost,
    Features,
    Live,
    Cookies,
    Control,
    Fleet,
    Latency,
    Shares,
}

pub fn run(sh: &Shell, parts: &[Part]) -> Result<()> {
    setup::packages(
        sh,
        &[
            "iproute2",
            "nftables",
            "iptables",
            "time",
            "libevent-2.1-7",
            "libfstrm0",
            "libprotobuf-c1",
        ],
    )?;
    let target = sh.current_dir().join("target");
    let variables = [
        format!(
            "PATH={}:{}/usr/sbin:{}",
            setup::valkey(sh)?.display(),
            setup::unpacked(sh, "nsd")?.display(),
            setup::path(sh)?
        ),
        format!("SHAPER_BENCH_RIG={}", ebpf::build(sh, "bench-rig")?.display()),
        format!("SHAPER_BENCH_CHART={}", target.join("cost.svg").display()),
    ];
    let built = cargo::build(sh, &["bench", "--no-run", "--bench", "bench"])?;
    let (bench, programs) = (&built["bench"], [built["bench"].clone(), built["shaper"].clone()]);
    for part in if parts.is_empty() { Part::value_variants() } else { parts } {
        let name = format!("{part:?}").to_lowercase();
        if !matches!(part, Part::Latency | Part::Shares | Part::Carried) {
            setup::as_root(sh, &variables, bench)?.arg(name).run()?;
            continue;
        }
        let mut printed = String::new();
        for kernel in Kernel::ALL {
            printed =
                kernel.run(sh, Guest::Bare, &programs, &format!("{} {name}", bench.display()))?;
        }
        if matches!(part, Part::Latency) {
            let chart = cmd!(sh, "{bench} latency-chart").stdin(printed);
            chart.env("SHAPER_LATENCY_CHART", target.join("latency.svg")).quiet().run()?;
        }
    }
    Ok(())
}
