use std::fs::{self, File};
use std::io::{BufWriter, Read, stdin, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use shaper_common::abi::Direction;

use super::flags::{PolicyFlags, ReportFlags};
use crate::policy::prefix::{Prefixes, from_words};
use crate::policy::{counted, name_of};
use crate::replay::plot::Plot;
use crate::replay::suggest::Peaks;
use crate::replay::verdicts::Verdicts;
use crate::replay::{Engine, Record, read_capture};
use crate::report::Report;

/// Run a capture through a policy, on the capture's clock. Needs no root
#[derive(Args)]
pub struct Replay {
    /// A pcap or pcapng file, plain or gzipped; - for standard input
    file: PathBuf,
    /// Your own addresses. Frames from them meet the out- limits, or are skipped if there are none
    #[arg(long, value_name = "PREFIX")]
    local: Vec<String>,
    /// The MTU of the captured link. A longer frame was merged, and counts as its segments
    #[arg(long, value_name = "BYTES", default_value_t = 1500, value_parser = clap::value_parser!(u32).range(576..=1 << 24))]
    mtu: u32,
    #[command(flatten)]
    report: ReportFlags,
    /// Print a line of CSV for each frame
    #[arg(long, conflicts_with_all = ["json", "suggest"])]
    verdicts: bool,
    /// Print percentiles of the sources' peak rates, and a policy that leaves ordinary ones alone
    #[arg(long, conflicts_with = "json")]
    suggest: bool,
    /// Draw offered against passed over time
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let policy = self.policy.read()?.policy()?.unwrap_or_default().into_owned();
        let (local, notes) = Prefixes::parse(&self.local).context("--local")?;
        notes.say();
        let mut engine = Engine::new(&policy)?;
        engine.mtu = self.mtu;
        engine.warnings.iter().for_each(|warning| log::warn!("{warning}"));
        let has_outgoing = policy.rules.has_outgoing_limit() && !self.suggest;
        if has_outgoing && local.is_empty() {
            log::info!(
                "without --local every frame counts as incoming, and none meets an out- limit"
            );
        }
        if policy.rules.of_fleet().next().is_some() {
            log::info!("a replay has no fleet, so rules with fleet limit this capture by itself");
        }
        if policy.rules.values().any(|rule| !rule.interface.is_empty()) {
            log::info!("a capture has no interfaces, so a rule that names one takes nothing here");
        }
        let name = name_of(&self.file);
        let input = self.open().with_context(|| format!("cannot read {name}"))?;

        let mut verdicts = self
            .verdicts
            .then(|| Verdicts::new(BufWriter::new(stdout().lock()), has_outgoing))
            .transpose()?;
        let (mut peaks, mut plot) =
            (self.suggest.then(Peaks::default), self.plot.as_ref().map(|_| Plot::default()));
        let (mut number, mut merged, mut has_dropped) = (0, 0, false);
        read_capture(input, |record| {
            number += 1;
            let direction = match !local.is_empty() && is_from(&local, &record) {
                true if has_outgoing => Direction::Out,
                true => return Ok(()),
                false => Direction::In,
            };
            let judged = engine.judge_going(direction, &record);
            merged += usize::from(judged.frame.size[0] > 1);
            has_dropped |= judged.verdict.is_drop();
            peaks.iter_mut().for_each(|peaks| peaks.note(&judged));
            plot.iter_mut().for_each(|plot| plot.note(&judged));
            Ok(verdicts.as_mut().map_or(Ok(()), |verdicts| verdicts.write(number, &judged))?)
        })
        .with_context(|| name.clone())?;
        if has_dropped && policy.rules.values().any(|rule| rule.pass_replies || rule.syn_cookies) {
            log::info!(
                "a capture has no sockets, so replies are limited here, and no SYN gets a cookie"
            );
        }
        if merged > 0 {
            log::info!(
                "{} too long for an MTU of {}, and counted as the segments that were merged; for a link with jumbo frames, give --mtu",
                counted(merged, "frame was", "frames were"),
                self.mtu
            );
        }

        if let Some((plot, path)) = plot.zip(self.plot.as_ref()) {
            let title = self.file.file_name().map_or(name, |file| name_of(file.as_ref()));
            fs::write(path, plot.to_svg(&title)?)
                .with_context(|| format!("cannot write {}", name_of(path)))?;
        }
        match (verdicts, peaks) {
            (Some(verdicts), _) => Ok(verdicts.finish()?),
            (_, Some(peaks)) => Ok(out!("{}", peaks.suggest(&policy)?)?),
            _ => self.report.print(&Report {
                interface: self.file.to_string_lossy().into(),
                ..engine.report(self.report.top())
            }),
        }
    }

    /// The file, with a progress bar that shows only on a terminal.
    fn open(&self) -> Result<impl Read> {
        let (input, length): (Box<dyn Read>, _) = if self.file == *"-" {
            (Box::new(stdin().lock()), 0)
        } else {
            let file = File::open(&self.file)?;
            let length = file.metadata()?.len();
            (Box::new(file), length)
        };
        let template = if length > 0 {
            "{wide_bar} {decimal_bytes} of {decimal_total_bytes}, {eta} left"
        } else {
            "{spinner} {decimal_bytes}"
        };
        let bar = ProgressBar::new(length)
            .with_style(ProgressStyle::with_template(template)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(bar.wrap_read(input))
    }
}

fn is_from(sources: &Prefixes, record: &Record) -> bool {
    record.packet().is_some_and(|packet| {
        let address = from_words(packet.source, packet.is_ipv6());
        sources.iter().any(|prefix| prefix.contains(&address))
    })
}
