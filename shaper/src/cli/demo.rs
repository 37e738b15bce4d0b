use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::Args;
use indicatif::HumanCount;

use super::demo_fleet;
use crate::kernel::privilege;
use crate::lab::{Flow, Outcome, Wire};
use crate::report::text::table;

const FLOODER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 66);
const POLITE: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
const CLIENTS: Ipv4Addr = Ipv4Addr::new(203, 0, 113, 1);
const SECONDS: f64 = 2.0;

/// Flood a throwaway network, and show shaper at work
#[derive(Args)]
pub struct Demo {
    /// Show three members sharing a budget. Needs valkey-server or redis-server
    #[arg(long)]
    fleet: bool,
}

impl Demo {
    /// `execute` runs one of shaper's own command lines.
    pub fn run(self, execute: fn(&str) -> Result<()>) -> Result<()> {
        if self.fleet { demo_fleet::run() } else { alone(execute) }
    }
}

fn alone(execute: fn(&str) -> Result<()>) -> Result<()> {
    let shaper = |command: &str, flags: &str| {
        let line = format!("shaper {command} {} {flags}", Wire::DEVICE);
        out!("\n$ {}\n", line.trim_end())?;
        execute(&line)
    };
    privilege::require()?;
    let wire = Wire::new()?;
    out!(
        "This runs in a network namespace of its own, and touches no real interface.\nA socket behind the device counts what arrives.\n"
    )?;

    let pair = [Flow::flood(FLOODER, 0.0..SECONDS), Flow::steady(POLITE, 100.0, 0.0..SECONDS)];
    let names = [format!("{FLOODER}, flooding"), format!("{POLITE}, polite")];
    shaper("attach", "--rate 1000pps --burst 100")?;
    out!("\n1. A flooding source beside a polite one, for {SECONDS} s:\n")?;
    print(names.iter().zip(wire.run(&[&pair])?))?;

    shaper("set", "--rate 200pps")?;
    out!("\n2. The same, with the rate changed live:\n")?;
    print(names.iter().zip(wire.run(&[&pair])?))?;

    shaper("set", "--total-rate 5kpps")?;
    out!(
        "\n3. Fifty clients at 10 pps. After {SECONDS} s, a flood from forged addresses joins them, and stats names it:\n"
    )?;
    let clients = |during| Flow::clients(CLIENTS, 50, 10.0, during);
    let flood = Flow { length: 1200, ..Flow::forged(SECONDS..2.5 * SECONDS) };
    let flows = [clients(0.0..SECONDS), clients(flood.during.clone()), flood];
    let outcomes = std::thread::scope(|scope| {
        let stats = scope.spawn(|| {
            std::thread::sleep(Duration::from_secs_f64(1.5 * SECONDS));
            shaper("stats", "--top 3")
        });
        let outcomes = wire.run(&[&flows]);
        stats.join().map_err(|_| anyhow!("stats panicked"))?.and(outcomes)
    })?;
    out!("\nWhat arrived:\n")?;
    print(["clients, before", "clients, in the flood", "forged sources"].iter().zip(outcomes))?;
    shaper("detach", "")
}

fn print(flows: impl Iterator<Item = (impl ToString, Outcome)>) -> Result<()> {
    let rows = flows.map(|(name, Outcome { offered, arrived, .. })| {
        let share = 100.0 * arrived as f64 / offered.max(1) as f64;
        vec![
            name.to_string(),
            HumanCount(offered).to_string(),
            HumanCount(arrived).to_string(),
            format!("{share:.1}%"),
        ]
    });
    Ok(out!("{}\n", table(&["SOURCE", "OFFERED", "PASSED", "SHARE"], 1, rows))?)
}
