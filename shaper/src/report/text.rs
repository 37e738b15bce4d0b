//! A report for people.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{DecimalBytes, HumanCount};

use shaper_common::abi::Direction;

use super::counts::{Counts, Tally};
use super::model::{Report, SourceReport};
use crate::error::shell_word;
use crate::policy::prefix::Shown;
use crate::policy::{Per, counted};

/// The most bans or interfaces that are listed; `--json` has all.
const MOST_LISTED: usize = 20;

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

/// A cell that a spreadsheet takes as text, and never as a formula.
pub struct CsvText<'a>(pub &'a str);

impl fmt::Display for CsvText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let guard = if self.0.starts_with(['=', '+', '-', '@']) { "'" } else { "" };
        match self.0.contains([',', ';', '"']) {
            true => write!(f, "\"{guard}{}\"", self.0.replace('"', "\"\"")),
            false => write!(f, "{guard}{}", self.0),
        }
    }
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

/// The address that a row is about. One that owns an allowance as a destination says so.
pub fn owner(row: &SourceReport) -> String {
    format!("{}{}", if row.per == Per::Destination.name() { "to " } else { "" }, row.source)
}

impl Report {
    /// The report for people. With more than `most_rules`, it has the busiest, and sums up the rest.
    pub fn text(&self, most_rules: usize) -> impl fmt::Display {
        fmt::from_fn(move |f| {
            writeln!(f, "{} ({})", self.interface.escape_debug(), self.mode)?;
            self.flood_lines().iter().try_for_each(|line| writeln!(f, "{line}"))?;
            for direction in self.directions() {
                if self.has_outgoing {
                    write!(f, "\n{}", direction.pick(["Coming in:", "Going out:"]))?;
                }
                self.write_groups(f, direction, most_rules)?;
                self.write_rules(f, direction, most_rules)?;
                self.write_sources(f, direction)?;
            }
            self.write_interfaces(f)?;
            self.write_bans(f)?;
            writeln!(f)?;
            self.write_notes(f)
        })
    }

    /// For each flood an empty line, a headline and the details.
    pub fn flood_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for flood in &self.floods {
            let (lead, sentences) = match self.mode {
                Self::REPLAY => (
                    format!("At {:.1} s, rule {}", flood.start, flood.rule),
                    flood.as_sums(Some("IFACE")),
                ),
                _ => (
                    format!("Rule {} is", flood.rule),
                    flood.as_rates(&shell_word(&self.interface)),
                ),
            };
            lines.extend([String::new(), format!("{lead} {}", sentences[0])]);
            lines.extend(sentences[1..].iter().map(|sentence| format!("  {sentence}")));
        }
        lines
    }

    /// Whether a total has refused frames of so many sources that those with most drops are not to blame.
    fn is_spread(&self) -> bool {
        let refused = |dropped: Tally, spared: Tally| dropped.packets + spared.packets;
        let most = self
            .sources
            .iter()
            .map(|it| refused(it.incoming.dropped, it.incoming.would_drop))
            .max();
        !self.floods.is_empty()
            && 100 * most.unwrap_or(0) < refused(self.counts.dropped, self.counts.would_drop)
    }

    fn write_rules(&self, f: &mut fmt::Formatter, way: Direction, most: usize) -> fmt::Result {
        let all = self.going(way);
        let (delays, monitors) = (all.delayed.packets > 0, all.would_drop.packets > 0);
        let mut header = vec!["RULE", "PASSED", "BYTES", "DROPPED", "BYTES"];
        header.extend(
            delays.then_some("DELAYED").into_iter().chain(monitors.then_some("WOULD DROP")),
        );
        let tallies = |it: &Counts| [it.passed, it.dropped, it.delayed, it.would_drop];
        let mut rows: Vec<_> =
            self.rules.iter().map(|it| (it.name.clone(), tallies(&it.going(way).counts))).collect();
        if rows.len() > most {
            let offered = |(_, [passed, dropped, ..]): &(_, [Tally; 4])| (*passed + *dropped).bytes;
            rows.sort_by_key(|row| Reverse(offered(row)));
            let busy = rows.partition_point(|row| offered(row) > 0);
            let rest = rows.split_off(busy.min(most));
            let sum =
                [0, 1, 2, 3].map(|part| rest.iter().fold(Tally::default(), |a, b| a + b.1[part]));
            let kind = if busy > most { "more" } else { "idle" };
            rows.push((format!("({} {kind})", HumanCount(rest.len() as u64)), sum));
        }
        rows.push(("(all)".into(), tallies(all)));
        let rows = rows.into_iter().map(|(name, [passed, dropped, delayed, would_drop])| {
            let parts = delays.then_some(delayed).into_iter().chain(monitors.then_some(would_drop));
            [name].into_iter().chain(cells([passed, dropped], parts)).collect()
        });
        writeln!(f, "\n{}", table(&header, 1, rows))
    }

    /// The tree. Of a large one, it has the groups that are full and those at the top.
    fn write_groups(&self, f: &mut fmt::Formatter, way: Direction, most: usize) -> fmt::Result {
        let shown = self.groups_to_show(way, most);
        let rows = shown.iter().map(|it| {
            let (name, Counts { passed, dropped, .. }) =
                (format!("{}{}", "  ".repeat(it.depth), it.name), it.going(way).counts);
            let state = if it.is_full(way) { "full" } else { "" };
            [name, state.into(), it.rules.to_string()]
                .into_iter()
                .chain(cells([passed, dropped], []))
                .collect()
        });
        if !shown.is_empty() {
            writeln!(
                f,
                "\n{}",
                table(&["GROUP", "NOW", "RULES", "PASSED", "BYTES", "DROPPED", "BYTES"], 2, rows)
            )?;
        }
        if shown.len() < self.groups.len() {
            writeln!(f, "and {} more; --top 0 lists all", self.groups.len() - shown.len())?;
        }
        for group in shown.iter().filter(|it| it.is_full(way)).take(MOST_LISTED) {
            let busiest =
                Vec::from_iter(self.rules_in(group, way).iter().take(5).map(|it| &*it.name));
            writeln!(f, "Group {} is full; the busiest in it: {}", group.name, busiest.join(", "))?;
        }
        Ok(())
    }

    fn write_sources(&self, f: &mut fmt::Formatter, way: Direction) -> fmt::Result {
        let monitors = self.going(way).would_drop.packets > 0;
        let mut header = vec!["SOURCE", "RULE", "PASSED", "BYTES", "DROPPED", "BYTES"];
        header.extend(monitors.then_some("WOULD DROP"));
        let row = |row: &SourceReport| {
            let it = row.going(way);
            let counts = cells([it.passed, it.dropped], monitors.then_some(it.would_drop));
            let is_shown = !self.has_outgoing || it.passed + it.dropped != Tally::default();
            is_shown.then(|| [owner(row), row.rule.clone()].into_iter().chain(counts).collect())
        };
        let rows: Vec<_> = self.sources.iter().filter_map(row).collect();
        if rows.is_empty() {
            return Ok(());
        }
        if way == Direction::In && self.is_spread() {
            write!(
                f,
                "\nNo source has 1% of the drops, so these are not the flood, and may be real clients:"
            )?;
        }
        writeln!(f, "\n{}", table(&header, 2, rows))
    }

    /// Those of a set, the busiest first.
    fn write_interfaces(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.interfaces.len() < 2 {
            return Ok(());
        }
        let mut all = Vec::from_iter(&self.interfaces);
        all.sort_by_key(|it| Reverse(it.passed + it.dropped));
        let rows = all.iter().take(MOST_LISTED).map(|it| {
            [it.name.escape_debug().to_string()]
                .into_iter()
                .chain(cells([it.passed, it.dropped], []))
                .collect()
        });
        writeln!(
            f,
            "\n{}",
            table(&["COMING IN ON", "PASSED", "BYTES", "DROPPED", "BYTES"], 1, rows)
        )?;
        match all.len().saturating_sub(MOST_LISTED) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more; --json lists all"),
        }
    }

    fn write_bans(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !self.bans.is_empty() {
            let rows = self.bans.iter().take(MOST_LISTED);
            let rows = rows.map(|ban| {
                vec![
                    Shown(ban.source).to_string(),
                    ban.rule.clone(),
                    time_left(ban.expires_in).to_string(),
                ]
            });
            writeln!(f, "\n{}", table(&["BANNED", "RULE", "FOR"], 2, rows))?;
        }
        if self.bans.len() > MOST_LISTED {
            writeln!(f, "and {} more; --json lists all", self.bans.len() - MOST_LISTED)?;
        }
        Ok(())
    }

    fn write_causes(&self, f: &mut fmt::Formatter, way: Direction) -> fmt::Result {
        const MOST_TOTALS: usize = 5;
        let Counts { dropped, drop_reasons, .. } = self.going(way);
        if dropped.packets > 0 {
            writeln!(f, "Dropped{} for: {drop_reasons}", way.pick(["", " going out"]))?;
        }
        let total = way.pick(["total", "out-total"]);
        let mut reached = self.rules.iter().filter(|it| it.going(way).total_reached == Some(true));
        for rule in reached.by_ref().take(MOST_TOTALS) {
            let name = &rule.name;
            writeln!(
                f,
                "The {total} of rule {name} is being reached: established sources come first"
            )?;
        }
        match reached.count() {
            0 => Ok(()),
            more => writeln!(f, "So is that of {}", counted(more, "more rule", "more rules")),
        }
    }

    /// Also the totals that are warming up.
    fn write_fleet(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const MOST_LINES: usize = 10;
        self.fleet.map_or(Ok(()), |fleet| writeln!(f, "Fleet: {fleet}"))?;
        let differing = self.rules.iter().filter(|rule| rule.differs);
        let mut lines = Vec::from_iter(
            differing.map(|it| format!("Rule {} differs on another member", it.name)),
        );
        match self.fleet.map_or(0, |it| it.differing_rules as usize).saturating_sub(lines.len()) {
            0 => {}
            count => lines.push(format!(
                "Other members have {} that this one lacks",
                counted(count, "rule", "rules")
            )),
        }
        for (rule, way) in self.rules.iter().flat_map(|rule| Direction::BOTH.map(|way| (rule, way)))
        {
            let total = way.pick(["total", "out-total"]);
            lines.extend(
                rule.going(way)
                    .portion()
                    .map(|it| format!("The {total} of rule {}: {it}", rule.name)),
            );
        }
        lines.iter().take(MOST_LINES).try_for_each(|line| writeln!(f, "{line}"))?;
        match lines.len().saturating_sub(MOST_LINES) {
            0 => Ok(()),
            more => writeln!(f, "and {more} more; --json lists all"),
        }
    }

    fn write_notes(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.directions().try_for_each(|direction| self.write_causes(f, direction))?;
        self.write_fleet(f)?;
        if self.cookies.sent > 0 {
            let [sent, accepted] = [self.cookies.sent, self.cookies.accepted].map(HumanCount);
            writeln!(f, "SYN cookies: {sent} sent, {accepted} accepted")?;
        }
        if self.truncated > 0 {
            writeln!(f, "DNS queries told to use TCP: {}", HumanCount(self.truncated))?;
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
