//! Runs tests side by side, each in a process of its own. xtask calls this in itself: as root here,
//! and in the virtual machines.
//!
//! A test that a plain `cargo test` cannot run is ignored there, and its reason lists what it needs.

mod needs;
mod schedule;
mod stalls;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::Args;
use xshell::{Shell, cmd};

use self::needs::Needs;

#[derive(Args)]
pub struct Suite {
    /// Test executables
    #[arg(required = true)]
    programs: Vec<PathBuf>,
    /// Only the tests whose names contain one of these
    #[arg(long)]
    only: Vec<String>,
    #[arg(long)]
    skip: Vec<String>,
    /// Fail if a test lacks a program
    #[arg(long)]
    strict: bool,
}

struct Test {
    program: PathBuf,
    name: String,
    needs: Needs,
}

impl Suite {
    pub fn run(self, sh: &Shell) -> Result<()> {
        let (mut tests, mut left_out) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        let mut named = Vec::new();
        for program in &self.programs {
            named.extend(list(sh, program)?);
        }
        named.retain(|test| self.only.is_empty() || test.is_in(&self.only));
        ensure!(!named.is_empty(), "no test has such a name");
        for test in named.into_iter().filter(|test| !test.is_in(&self.skip)) {
            match test.needs.missing() {
                None => tests.push(test),
                Some(need) => {
                    ensure!(!self.strict || !need.is_program(), "{} needs {need}", test.name);
                    left_out.entry(need.to_string()).or_default().push(test.name);
                }
            }
        }
        let result = schedule::run(&tests);
        for (need, names) in left_out {
            println!("Left out here, for want of {need}:");
            names.iter().for_each(|name| println!("    {name}"));
        }
        result
    }
}

impl Test {
    fn is_in(&self, filters: &[String]) -> bool {
        filters.iter().any(|filter| self.name.contains(filter))
    }
}

fn list(sh: &Shell, program: &Path) -> Result<Vec<Test>> {
    let names = |flags: &[&str]| {
        let listing = cmd!(sh, "{program} --list {flags...}").read()?;
        let names = listing.lines().filter_map(|line| line.strip_suffix(": test"));
        anyhow::Ok(Vec::from_iter(names.map(str::to_owned)))
    };
    // The harness gives a reason only as it passes a test by. With no name it would run all others.
    let ignored = names(&["--ignored"])?;
    let report = cmd!(sh, "{program} --exact no-such-test").args(&ignored).read()?;
    let reasons: BTreeMap<_, _> = report
        .lines()
        .filter_map(|line| line.strip_prefix("test ")?.split_once(" ... ignored, needs "))
        .collect();
    let test = |name: String| {
        let reason = reasons.get(&*name).copied();
        ensure!(
            reason.is_some() || !ignored.contains(&name),
            "{name} must say what it \"needs …\""
        );
        Ok(Test {
            program: program.to_owned(),
            needs: Needs::parse(reason.unwrap_or_default()),
            name,
        })
    };
    names(&[])?.into_iter().map(test).collect()
}
