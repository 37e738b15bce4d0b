//! `--verdicts`: a line of CSV for each frame.

use std::io::{self, Write};
use std::time::Duration;

use super::engine::Judged;
use crate::policy::prefix::Shown;
use crate::report::text::CsvText;

pub struct Verdicts<W: Write> {
    output: W,
    has_directions: bool,
}

/// Seconds to the microsecond, or to the nanosecond where that says more.
struct Seconds(Duration);

impl std::fmt::Display for Seconds {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self.0.subsec_nanos() {
            nanoseconds if nanoseconds % 1000 == 0 => {
                write!(f, "{}.{:06}", self.0.as_secs(), nanoseconds / 1000)
            }
            nanoseconds => write!(f, "{}.{nanoseconds:09}", self.0.as_secs()),
        }
    }
}

impl<W: Write> Verdicts<W> {
    pub fn new(mut output: W, has_directions: bool) -> io::Result<Self> {
        let more = if has_directions { ",direction" } else { "" };
        writeln!(output, "frame,time,source,rule,verdict,delay{more}")?;
        Ok(Self { output, has_directions })
    }

    pub fn write(&mut self, number: u64, judged: &Judged) -> io::Result<()> {
        let source = judged.source().map(|source| Shown(source).to_string()).unwrap_or_default();
        let delay = Duration::from_micros(((judged.delay().as_nanos() + 500) / 1000) as u64);
        write!(
            self.output,
            "{number},{},{source},{},{},{}",
            Seconds(judged.unix_time()),
            CsvText(judged.rule()),
            judged.verdict.name(),
            Seconds(delay)
        )?;
        match self.has_directions {
            true => writeln!(self.output, ",{}", judged.direction.name()),
            false => writeln!(self.output),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.output.flush()
    }
}
