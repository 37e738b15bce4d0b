//! `demo --fleet`.

use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::HumanCount;

use crate::kernel::{Attachment, privilege};
use crate::lab::fleet::{Machine, Process, Store};
use crate::lab::{Flow, Wire};
use crate::report::text::table;

const POLICY: &str = "[rules.default]\nrate = \"600pps\"\ntotal-rate = \"3000pps\"\nfleet = true\n";
const SPREAD: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 66);
/// Each load is given so many seconds to settle, and is then counted for as many.
const SECONDS: f64 = 2.0;

pub fn run() -> Result<()> {
    let program = Store::program()?;
    privilege::require()?;
    let folder = tempfile::tempdir()?;
    let (store, policy) =
        (Store::start(folder.path(), &[""; 0])?, folder.path().join("policy.toml"));
    std::fs::write(&policy, POLICY)?;
    out!(
        "Three members run in network namespaces of their own, with one {program} between them.\n\
         A socket behind each counts what arrives. Each has this policy, and runs this command:\n\n\
         {POLICY}\n$ shaper serve {} --config policy.toml --fleet unix://store\n",
        Wire::DEVICE
    )?;
    let machines = [Machine::new()?, Machine::new()?, Machine::new()?];
    let start = |(number, machine): (usize, &Machine)| {
        let mut serve = Command::new(std::env::current_exe()?);
        serve.args(["serve", Wire::DEVICE, "--fleet", &store.url(), "--config"]).arg(&policy);
        serve.arg("--state").arg(folder.path().join(format!("state{number}")));
        serve.env_remove("SHAPER_FLEET_NAME").stderr(Stdio::null());
        Ok(Process(machine.run(|| serve.spawn())??))
    };
    let _members = machines.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
    wait_for(&machines)?;

    let forged = |pps| Flow { pps, ..Flow::forged(0.0..0.0) };
    show("1. A flood reaches all three:", &machines, [3000.0; 3].map(forged))?;
    show("2. Most of it moves to the first:", &machines, [8000.0, 500.0, 100.0].map(forged))?;
    let spread = [1000.0; 3].map(|pps| Flow::steady(SPREAD, pps, 0.0..0.0));
    show("3. One source spreads itself over all three:", &machines, spread)?;
    drop(store.process);
    out!("\nThe store is killed, and the leases lapse.\n")?;
    std::thread::sleep(Duration::from_secs_f64(SECONDS));
    show("4. Each falls back to an equal share:", &machines, [8000.0, 3000.0, 3000.0].map(forged))
}

fn wait_for(machines: &[Machine]) -> Result<()> {
    let is_complete = || {
        let fleet = Attachment::open(Wire::DEVICE).ok().and_then(|it| it.store.fleet_report());
        fleet.is_some_and(|fleet| fleet.members == machines.len() as u64)
    };
    let start = Instant::now();
    while !machines[0].run(is_complete)? {
        ensure!(
            start.elapsed().as_secs() < 120,
            "the members have not come up: run `shaper doctor`"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn show(title: &str, machines: &[Machine; 3], flows: [Flow; 3]) -> Result<()> {
    out!("\n{title}\n")?;
    let twice = |flow: Flow| {
        [0.0, SECONDS].map(|start| Flow { during: start..start + SECONDS, ..flow.clone() }).into()
    };
    let outcomes = Machine::load(machines.iter().zip(flows.map(twice)))?;
    let mut counts = Vec::from_iter(outcomes.iter().map(|it| [it[1].offered, it[1].arrived]));
    counts.push([0, 1].map(|column| counts.iter().map(|it| it[column]).sum()));
    let rows = ["1", "2", "3", "together"].into_iter().zip(counts).map(|(name, counts)| {
        let rates =
            counts.map(|count| HumanCount((count as f64 / SECONDS).round() as u64).to_string());
        [name.to_owned()].into_iter().chain(rates).collect()
    });
    Ok(out!("{}\n", table(&["MEMBER", "OFFERED PPS", "PASSED PPS"], 1, rows))?)
}
