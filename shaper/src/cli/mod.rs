//! The command line: a file for each command, and what they share.

/// Prints data. Unlike `print!`, it returns an error when the reader has gone or the disk is full.
macro_rules! out {
    ($($text:tt)*) => {
        std::io::Write::write_all(&mut std::io::stdout(), format!($($text)*).as_bytes())
            .and_then(|()| std::io::Write::flush(&mut std::io::stdout()))
    };
}

mod answer;
mod apply;
mod attach;
mod capture;
mod demo;
mod demo_fleet;
mod detach;
mod doctor;
mod flags;
mod generate;
mod guard;
mod list;
mod log;
mod overlaps;
mod recipe;
mod replay;
mod serve;
mod set;
mod show;
mod stats;
mod trial;
mod unban;
mod usage;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::answer::Answer;
use crate::console;
use crate::error::{has_store_url, require};
use crate::policy::lists::Action;

const EXAMPLES: &str = "\
Examples:
  shaper recipe web > policy.toml
  shaper attach eth0 --rate 1000pps --burst 100
  shaper set eth0 --rule dns --protocol udp --port 53 --rate 50pps --total-rate 200kpps
  shaper allow eth0 192.0.2.10
  shaper stats eth0
  shaper detach eth0

A limit applies to your own SSH session too. Add --trial 1m to a change that could lock you out.";

/// Limits what each source may send to a network interface
#[derive(Parser)]
#[command(name = "shaper", version, after_help = EXAMPLES)]
enum Command {
    Recipe(recipe::Recipe),
    Attach(attach::Attach),
    Detach(detach::Detach),
    Set(set::Set),
    Unset(set::Unset),
    /// Never limit these sources
    Allow(list::List),
    /// Always drop these sources
    Deny(list::List),
    Unban(unban::Unban),
    Apply(apply::Apply),
    Confirm(trial::Confirm),
    Show(show::Show),
    Stats(stats::Stats),
    Why(why::Why),
    Usage(usage::Usage),
    /// Watch traffic, rules and sources live
    Top(flags::Interface),
    Log(log::Log),
    Capture(capture::Capture),
    Replay(replay::Replay),
    Serve(serve::Serve),
    Doctor(doctor::Doctor),
    Demo(demo::Demo),
    #[command(hide = true)]
    Generate(generate::Generate),
    #[command(hide = true)]
    AwaitTrial(trial::AwaitTrial),
}

impl Command {
    fn run(self) -> Result<()> {
        match self {
            Self::Recipe(command) => command.run(),
            Self::Attach(command) => command.run().map(Answer::tell),
            Self::Detach(command) => command.run().map(Answer::tell),
            Self::Set(command) => command.run().map(Answer::tell),
            Self::Unset(command) => command.run().map(Answer::tell),
            Self::Allow(command) => command.run(Action::Allow).map(Answer::tell),
            Self::Deny(command) => command.run(Action::Deny).map(Answer::tell),
            Self::Unban(command) => command.run().map(Answer::tell),
            Self::Apply(command) => command.run(),
            Self::Confirm(command) => command.run().map(Answer::tell),
            Self::Show(command) => command.run(),
            Self::Stats(command) => command.run(),
            Self::Why(command) => command.run(),
            Self::Usage(command) => command.run(),
            Self::Top(interface) => crate::top::run(&interface.name),
            Self::Log(command) => command.run(),
            Self::Capture(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::Serve(command) => command.run(),
            Self::Doctor(command) => command.run(),
            Self::Demo(demo) => {
                demo.run(|line| Self::try_parse_from(line.split_whitespace())?.run())
            }
            Self::Generate(command) => command.run(Self::command()),
            Self::AwaitTrial(command) => command.run(),
        }
    }
}

/// Runs the command that the process's arguments give.
pub fn main() -> ExitCode {
    console::start();
    console::finish(refuse_stray_url().and_then(|()| Command::parse().run()))
}

/// A store's URL may hold a password, and a message about any other argument would repeat it.
fn refuse_stray_url() -> Result<()> {
    let words = Vec::from_iter(std::env::args_os().map(|word| word.to_string_lossy().into_owned()));
    let is_serve = words.get(1).is_some_and(|command| command == "serve");
    for pair in words.windows(2).filter(|pair| has_store_url(&pair[1])) {
        require!(
            is_serve && (pair[0] == "--fleet" || pair[1].starts_with("--fleet=")),
            "a store's URL goes only after `shaper serve --fleet`, or in SHAPER_FLEET; a rule takes --fleet alone"
        );
    }
    Ok(())
}
