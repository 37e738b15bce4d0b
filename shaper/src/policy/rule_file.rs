//! Tables of rules in CSV, as a spreadsheet or a billing system saves them.

use anyhow::{Context, Result};
use csv::{ReaderBuilder, StringRecord, Trim};

use super::key::{Form, Key};
use super::name::rule_name;
use super::prefix::is_entry;
use super::rate::Rate;
use super::rule::Rule;
use super::rules::Gathered;
use crate::console;
use crate::error::{invalid, quoted, require, suggestion};

const DELIMITERS: [u8; 3] = *b",;\t";
/// The header is among the first so many rows that are not empty.
const HEADER_WITHIN: usize = 20;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Name,
    Field(Key),
    /// A spreadsheet saves the empty columns that were ever touched.
    Untitled,
}

/// A row that is not empty, with the number that a spreadsheet gives it.
struct Row {
    number: u64,
    cells: StringRecord,
}

impl Gathered {
    /// Adds a table's rules. `name` is for messages.
    pub fn add_table(&mut self, text: &str, name: &str) -> Result<()> {
        let text = &text.replace("\r\n", "\n").replace('\r', "\n");
        require!(
            !text.trim().is_empty(),
            "{name} is empty: for a table with no rules, keep its header"
        );
        let header_by = |delimiter| {
            Some((
                rows(text, delimiter).take(HEADER_WITHIN).position(|row| is_header(&row))?,
                delimiter,
            ))
        };
        let (titles, delimiter) =
            DELIMITERS.into_iter().filter_map(header_by).min().ok_or_else(|| {
                invalid!(
                    "{name} has no header: start it with a row of keys, such as rule,source,rate"
                )
            })?;

        let mut rows = rows(text, delimiter).peekable();
        for Row { number, cells } in rows.by_ref().take(titles) {
            let is_value =
                |cell: &str| is_entry(cell) || console::quietly(|| cell.parse::<Rate>().is_ok());
            require!(
                !cells.iter().skip(1).any(is_value),
                "{name}: row {number} looks like a rule, and is above the header: move the header to the top"
            );
        }
        let columns = rows.next().map_or(Ok(Vec::new()), |header| columns(&header, name))?;
        if rows.peek().is_none() {
            log::warn!("{name} has no rows, so any rules that it had are lifted: check its export");
        }
        while let Some(row) = rows.next() {
            require!(
                row.cells.len() >= columns.len() || text.ends_with('\n') || rows.peek().is_some(),
                "{name} ends in the middle of row {}, as if it was cut short: export it again, or end the line",
                row.number
            );
            self.add_row(&columns, &row, name)?;
        }
        Ok(())
    }

    fn add_row(&mut self, columns: &[Column], row: &Row, file: &str) -> Result<()> {
        let place = |index: usize| {
            let title = match columns.get(index) {
                Some(Column::Name) => " (rule)".into(),
                Some(Column::Field(key)) => format!(" ({key})"),
                _ => String::new(),
            };
            format!("{file}: row {}, column {}{title}", row.number, index + 1)
        };
        let index_of = |column| columns.iter().position(|other| *other == column);
        let (mut rule, mut names_algorithm) = (Rule::default(), false);
        for (index, cell) in row.cells.iter().enumerate().filter(|(_, cell)| !cell.is_empty()) {
            let read = match columns.get(index) {
                Some(Column::Name) => Ok(()),
                Some(&Column::Field(key)) => {
                    names_algorithm |= key == Key::Algorithm;
                    values(key, cell).and_then(|values| rule.set(key, &values))
                }
                _ => Err(invalid!(
                    "{} has no header above it: name the column, or put a cell that holds commas in quotes",
                    quoted(cell)
                )),
            };
            read.with_context(|| place(index))?;
        }

        let at_name = index_of(Column::Name).unwrap_or_default();
        let name = row.cells.get(at_name).unwrap_or_default();
        require!(!name.is_empty(), "{}: the rule has no name: give it one", place(at_name));
        let name = rule_name(name).with_context(|| place(at_name))?;
        if let Some((key, error)) = rule.fault(&name, names_algorithm) {
            return Err(error.context(place(index_of(Column::Field(key)).unwrap_or(at_name))));
        }
        self.add(name, rule).with_context(|| place(at_name))
    }
}

/// The lines of `text` end in `\n`.
fn rows(text: &str, delimiter: u8) -> impl Iterator<Item = Row> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).trim(Trim::None);
    let mut breaks_in_cells = 0;
    // Text in memory, with rows of any length, leaves the reader nothing to fail on.
    let records = builder.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    records.filter_map(move |mut cells| {
        let start = cells.position()?;
        let skipped = text.bytes().skip(start.byte() as usize).take_while(|&byte| byte == b'\n');
        let number = start.line() + skipped.count() as u64 - breaks_in_cells;
        breaks_in_cells += cells.as_slice().matches('\n').count() as u64;
        cells.trim();
        (!cells.as_slice().is_empty()).then_some(Row { number, cells })
    })
}

/// `Out Rate` is `out-rate`.
fn normal(title: &str) -> String {
    title.to_lowercase().replace(['_', ' '], "-")
}

fn is_header(Row { cells, .. }: &Row) -> bool {
    cells.iter().any(|cell| normal(cell) == "rule")
        && cells.iter().filter(|cell| !cell.is_empty()).count() > 1
}

fn columns(header: &Row, file: &str) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    for (title, number) in header.cells.iter().zip(1..) {
        let place = || format!("{file}: row {}, column {number}", header.number);
        let column = match &*normal(title) {
            "" => Column::Untitled,
            "rule" => Column::Name,
            word => Column::Field(Key::named(word).ok_or_else(|| {
                let keys: Vec<_> = Key::ALL.iter().map(|key| key.name()).collect();
                let mend = suggestion(word, &keys);
                invalid!("{}: unknown key {}: remove the column, or {mend}", place(), quoted(title))
            })?),
        };
        require!(
            column == Column::Untitled || !columns.contains(&column),
            "{}: {} is written twice: keep one",
            place(),
            quoted(title)
        );
        columns.push(column);
    }
    Ok(columns)
}

/// A cell may list several values, with commas or on lines of their own.
fn values(key: Key, cell: &str) -> Result<Vec<&str>> {
    let is_in_number = |[a, b, c]: &[u8; 3]| a.is_ascii_digit() && *b == b',' && c.is_ascii_digit();
    require!(
        key.matches() || !cell.as_bytes().array_windows().any(is_in_number),
        "{} has a comma in a number: write 1.5 for one and a half, and 1000 for a thousand",
        quoted(cell)
    );
    let values: Vec<_> = match key.form() {
        Form::Many(_) => cell.split([',', '\n']).filter(|value| !value.trim().is_empty()).collect(),
        _ => vec![cell],
    };
    require!(!values.is_empty(), "{} holds no value: fill the cell in, or empty it", quoted(cell));
    Ok(values)
}
