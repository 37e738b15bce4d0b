//! Tables of rules in CSV, as a spreadsheet or a billing system saves them.

mod cell;
mod header;
mod layout;
mod rows;

use anyhow::{Context, Result};

use self::header::Header;
pub use self::layout::{Column, Layout};
use self::rows::Row;
use super::gathered::Gathered;
use super::item::{Item, Kind};
use super::key::Key;
use super::name::rule_name;
use super::notes::Notes;
use super::rule::Rule;
use crate::error::{invalid, quoted, require};

impl Gathered {
    /// Adds a table's rules, and says how many there are. `name` is for messages.
    pub fn add_table(&mut self, text: &str, name: &str, layout: &Layout) -> Result<usize> {
        require!(!text.trim().is_empty(), "{name} is empty: check its export");
        self.start_table(name);
        let count = self.add_rows(text, layout).with_context(|| name.to_owned())?;
        require!(
            count > 0 || layout.max_removed.allows_empty(),
            "{name} has a header and no rows: check its export, or set max-removed to 100% if it may have none"
        );
        Ok(count)
    }

    fn add_rows(&mut self, text: &str, layout: &Layout) -> Result<usize> {
        let (header, mut rows) = header::find(text, layout)?;
        let table = Table { header, delimiter: rows.delimiter, layout };
        self.notes.extend(layout.notes.clone());
        let (mut count, mut first_width, mut are_filled) = (0, None, true);
        while let Some(row) = rows.next()? {
            table.check_ending(&row, count > 0 && are_filled)?;
            are_filled &= row.cell(table.header.width - 1).is_some();
            let (name, rule) = table.rule(&row, &mut self.notes)?;
            table.check_width(&row, *first_width.get_or_insert(row.width))?;
            self.add_row(name, rule, row.number)
                .with_context(|| table.place(&row, table.header.naming.0))?;
            count += 1;
        }
        Ok(count)
    }
}

struct Table<'a> {
    header: Header,
    delimiter: u8,
    layout: &'a Layout,
}

impl Table<'_> {
    fn indexes(&self, column: Column) -> &[usize] {
        self.header.read.iter().find(|(other, _)| *other == column).map_or(&[], |(_, it)| it)
    }

    /// The row, and the columns that a key is read from.
    fn place(&self, row: &Row, column: Column) -> String {
        let numbers = Vec::from_iter(self.indexes(column).iter().map(|it| (it + 1).to_string()));
        match numbers.is_empty() {
            true => format!("row {}", row.number),
            false => format!("row {}, column {} ({column})", row.number, numbers.join(" or ")),
        }
    }

    /// The rows above `are_filled` if each has its last cell.
    fn check_ending(&self, row: &Row, are_filled: bool) -> Result<()> {
        let last = self.header.width - 1;
        let has_lost_cell = || {
            are_filled
                && row.cell(last).is_none()
                && self.header.read.iter().any(|(_, indexes)| indexes.contains(&last))
        };
        let has_cut_prefix = || {
            let sides = [Key::Source, Key::Destination].map(|key| self.indexes(Column::Field(key)));
            sides.concat().contains(&(row.width - 1))
                && row.cell(row.width - 1).is_some_and(cell::may_be_cut)
        };
        require!(
            !row.is_unended || (row.width > last && !has_cut_prefix() && !has_lost_cell()),
            "it ends in the middle of row {}, as if it was cut short: export it again, or end the line",
            row.number
        );
        Ok(())
    }

    /// A delimiter in a cell with no quotes moves the cells after it, perhaps into columns that are ignored.
    fn check_width(&self, row: &Row, first_width: usize) -> Result<()> {
        const MEND: &str = "name the column, or put a cell that holds the delimiter in quotes";
        let has_columns = !self.layout.columns.is_empty();
        let is_titled = |index: usize| match has_columns {
            true => index < self.header.width,
            false => self.header.read.iter().any(|(_, indexes)| indexes.contains(&index)),
        };
        if let Some((index, cell)) = row.cells.iter().find(|(index, _)| !is_titled(*index)) {
            let (number, cell) = (row.number, quoted(cell));
            return Err(invalid!(
                "row {number}, column {}: {cell} has no header above it: {MEND}",
                index + 1
            ));
        }
        require!(
            !has_columns || row.width <= self.header.width.max(first_width),
            "row {} has more cells than the header: {MEND}",
            row.number
        );
        Ok(())
    }

    fn rule(&self, row: &Row, notes: &mut Notes) -> Result<(Item, Rule)> {
        let (naming, kind) = self.header.naming;
        let (mut rule, mut given) = (self.layout.base.clone(), Vec::new());
        let (mut has_match, mut values) = (false, Vec::new());
        for (column, indexes) in self.header.read.iter().filter(|it| it.0 != naming) {
            let &Column::Field(key) = column else { continue };
            let mut cells = indexes.iter().filter_map(|&index| row.cell(index)).peekable();
            if cells.peek().is_none() {
                continue;
            }
            values.clear();
            let of_cells = cells
                .filter(|cell| !cell.eq_ignore_ascii_case("none"))
                .try_for_each(|it| {
                    cell::add_values(&mut values, (key, it), self.delimiter, self.layout)
                })
                .and_then(|()| rule.set(key, &values))
                .with_context(|| self.place(row, *column))?;
            notes.extend(of_cells);
            has_match |= key.matches() && rule.has(key);
            given.push(key);
        }

        let names_algorithm =
            [&given, &self.layout.defaults].iter().any(|it| it.contains(&Key::Algorithm));
        // A default such as a queue does not hold against a row with no limit.
        for &key in self.layout.defaults.iter().filter(|key| !given.contains(key)) {
            if rule.has_links() {
                rule.origins.defaults.set(key, true);
            } else if kind == Kind::Rule && rule.unused(key, names_algorithm).is_some() {
                rule.set(key, &["none"])?;
            }
        }
        let item = Item { kind, name: self.name(row).with_context(|| self.place(row, naming))? };
        require!(
            has_match || item.is_default() || kind != Kind::Rule,
            "row {}: the {item} has no source or other match, and so would take every address that has no row: \
             fill it in, or remove the row",
            row.number
        );
        let is_rate = |column: &Column| matches!(column, Column::Field(key) if key.is_rate() && !matches!(key, Key::MinRate | Key::OutMinRate | Key::OverQuota));
        require!(
            rule.is_limited()
                || rule.plan.is_some()
                || kind == Kind::Group
                || given.iter().chain(&self.layout.defaults).any(|key| key.is_rate())
                || !self.header.read.iter().any(|(column, _)| is_rate(column)),
            "row {}: the rates of {item} are all blank: fill one in, or write none where no limit is meant",
            row.number
        );
        require!(
            rule.plan.is_some()
                || rule.is_limited()
                || given.contains(&Key::Plan)
                || kind != Kind::Rule
                || self.indexes(Column::Field(Key::Plan)).is_empty(),
            "row {}: the plan of {item} is blank: fill it in, or write none where no plan is meant",
            row.number
        );
        match rule.fault_alone(&item, names_algorithm) {
            Some((key, error)) => Err(error.context(self.place(row, Column::Field(key)))),
            None => Ok((item, rule)),
        }
    }

    fn name(&self, row: &Row) -> Result<String> {
        let parts = self.indexes(self.header.naming.0).iter().filter_map(|&index| row.cell(index));
        let name = Vec::from_iter(parts).join(" ");
        require!(!name.is_empty(), "the {} has no name: give it one", self.header.naming.1.name());
        rule_name(&name)
    }
}
