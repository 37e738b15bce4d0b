//! A report for people.

use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{DecimalBytes, HumanCount};

use super::model::{Report, Tally};
use crate::policy::prefix::Shown;

/// The most bans that are listed; `--json` has all.
const MOST_BANS: usize = 20;

/// A table without borders, whose first `text_columns` are set left and the rest right.
pub fn table(
    header: &[&str],
    text_columns: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header.to_vec()).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if index >= text_columns {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Seconds as `1m 30s`, rounded up.
pub fn time_left(seconds: f64) -> impl fmt::Display {
    humantime::format_duration(Duration::from_secs(seconds.ceil() as u64))
}

/// The cells for passed and dropped, and for the parts of passed that are in use.
fn cells(both: [Tally; 2], parts: impl IntoIterator<Item = Tally>) -> impl Iterator<Item = String> {
    let both = both.into_iter().flat_map(|tally| {
        [HumanCount(tally.packets).to_string(), DecimalBytes(tally.bytes).to_string()]
    });
    both.chain(parts.into_iter().map(|tally| HumanCount(tally.packets).to_string()))
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{} ({})\n", self.interface.escape_debug(), self.mode)?;
        self.write_rules(f)?;
        self.write_sources(f)?;
        writeln!(f)?;
        self.write_notes(f)
    }
}

impl Report {
    fn write_rules(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (delays, monitors) =
            (self.counts.delayed.packets > 0, self.counts.would_drop.packets > 0);
        let mut header = vec!["RULE", "PASSED", "BYTES", "DROPPED", "BYTES"];
        header.extend(
            delays.then_some("DELAYED").into_iter().chain(monitors.then_some("WOULD DROP")),
        );
        let rules = self.rules.iter().map(|rule| (rule.name.as_str(), rule.counts));
        let rows = rules.chain([("(all)", self.counts)]).map(|(name, counts)| {
            let parts = delays
                .then_some(counts.delayed)
                .into_iter()
                .chain(monitors.then_some(counts.would_drop));
            [name.to_owned()]
                .into_iter()
                .chain(cells([counts.passed, counts.dropped], parts))
                .collect()
        });
        writeln!(f, "{}", table(&header, 1, rows))
    }

    fn write_sources(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.sources.is_empty() {
            let monitors = self.counts.would_drop.packets > 0;
            let mut header = vec!["SOURCE", "RULE", "PASSED", "BYTES", "DROPPED", "BYTES"];
            header.extend(monitors.then_some("WOULD DROP"));
            let rows = self.sources.iter().map(|row| {
                let counts = cells([row.passed, row.dropped], monitors.then_some(row.would_drop));
                [Shown(row.source).to_string(), row.rule.clone()]
                    .into_iter()
                    .chain(counts)
                    .collect()
            });
            writeln!(f, "\n{}", table(&header, 2, rows))?;
        }
        if !self.bans.is_empty() {
            let rows = self.bans.iter().take(MOST_BANS);
            let rows = rows.map(|ban| {
                vec![
                    Shown(ban.source).to_string(),
                    ban.rule.clone(),
                    time_left(ban.expires_in).to_string(),
                ]
            });
            writeln!(f, "\n{}", table(&["BANNED", "RULE", "FOR"], 2, rows))?;
        }
        if self.bans.len() > MOST_BANS {
            writeln!(f, "and {} more; --json lists all", self.bans.len() - MOST_BANS)?;
        }
        Ok(())
    }

    fn write_notes(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let reasons = self.counts.drop_reasons.iter().filter(|(_, packets)| *packets > 0);
        let reasons: Vec<_> =
            reasons.map(|(name, packets)| format!("{name} {}", HumanCount(packets))).collect();
        if !reasons.is_empty() {
            writeln!(f, "Dropped for: {}", reasons.join(", "))?;
        }
        for rule in self.rules.iter().filter(|rule| rule.total_reached == Some(true)) {
            writeln!(
                f,
                "The total of rule {} is being reached: established sources come first",
                rule.name
            )?;
        }
        if let Some(queue) = self.queue {
            writeln!(
                f,
                "Queue: {} waiting, {} dropped by fq",
                HumanCount(queue.waiting),
                HumanCount(queue.dropped)
            )?;
        }
        let table = self.table;
        write!(
            f,
            "Table: {} of {} entries",
            HumanCount(table.used.into()),
            HumanCount(table.capacity.into())
        )?;
        if table.evictions + table.untracked > 0 {
            write!(
                f,
                "; under pressure, {} evictions and {} frames untracked",
                HumanCount(table.evictions),
                HumanCount(table.untracked)
            )?;
        }
        writeln!(f)?;
        if let Some(seconds) = self.trial_ends_in {
            writeln!(f, "On trial: undone in {} without `shaper confirm`", time_left(seconds))?;
        }
        Ok(())
    }
}
