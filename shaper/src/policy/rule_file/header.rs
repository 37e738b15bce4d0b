//! Finds a table's header and its delimiter, and what each column gives.

use anyhow::Result;

use super::layout::{Column, Layout};
use super::rows::{Row, Rows};
use crate::error::{invalid, likely, quoted, require};
use crate::policy::Kind;
use crate::policy::key::{Key, normal};
use crate::policy::prefix::is_entry;
use crate::policy::rate::Rate;

const DELIMITERS: [u8; 3] = *b",;\t";
/// The header is among the first so many rows that are not empty.
const HEADER_WITHIN: usize = 20;

pub struct Header {
    /// What is read, and the columns that each is read from.
    pub read: Vec<(Column, Vec<usize>)>,
    pub width: usize,
    /// The column that names each row, and what the rows are.
    pub naming: (Column, Kind),
}

/// The header, and the rows below it.
pub fn find<'a>(text: &'a str, layout: &Layout) -> Result<(Header, Rows<'a>)> {
    let namings = [
        (Column::Name, Kind::Rule),
        (Column::Group, Kind::Group),
        (Column::Field(Key::Plan), Kind::Plan),
    ];
    let is_mapped = |column| layout.columns.iter().any(|it| it.0 == column);
    if let Some(&naming) = namings[..2].iter().find(|it| is_mapped(it.0)) {
        return find_as(text, layout, naming)?.ok_or_else(|| no_header(layout));
    }
    // A table of rules that lacks its names must not pass for one of plans.
    let is_fit = |(header, _): &(Header, Rows)| {
        header.read.iter().all(|(column, _)| {
            !matches!(column, Column::Field(key) if key.matches()) && *column != Column::Name
        })
    };
    let mut failure = None;
    for naming in namings {
        match find_as(text, layout, naming) {
            Ok(Some(found)) if naming.1 == Kind::Rule || is_fit(&found) => return Ok(found),
            Ok(_) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(failure.unwrap_or_else(|| no_header(layout)))
}

fn no_header(layout: &Layout) -> anyhow::Error {
    match layout.columns.first() {
        Some((_, title)) => {
            invalid!("no header has {}: check the export, and columns", quoted(title))
        }
        None => invalid!(
            "there is no header: start it with a row of keys, such as rule,source,rate, or name its own with columns"
        ),
    }
}

fn find_as<'a>(
    text: &'a str,
    layout: &Layout,
    naming: (Column, Kind),
) -> Result<Option<(Header, Rows<'a>)>> {
    let mut wanted = layout.columns.clone();
    if wanted.iter().all(|(column, _)| *column != naming.0) {
        wanted.push((naming.0, naming.1.name().into()));
    }
    let titles = Vec::from_iter(wanted.iter().map(|(_, title)| normal(title)));
    // The row with the most of the titles, and of those the first.
    let (mut best, mut failure) = (None, None);
    for delimiter in DELIMITERS {
        let mut rows = Rows::new(text, delimiter);
        for above in 0..HEADER_WITHIN {
            let next = rows.next().unwrap_or_else(|error| {
                failure.get_or_insert(error);
                None
            });
            let Some(row) = next else { break };
            let cells = Vec::from_iter(row.cells.iter().map(|(_, cell)| normal(cell)));
            let missing = titles.iter().filter(|title| !cells.contains(title)).count();
            if missing < titles.len() && cells.len() > 1 {
                let found = (missing, above, delimiter);
                best = Some(best.map_or(found, |best| found.min(best)));
            }
            if best.is_some_and(|(missing, first, _)| missing == 0 && first <= above) {
                break;
            }
        }
    }
    let Some((_, above, delimiter)) = best else { return failure.map_or(Ok(None), Err) };

    let mut rows = Rows::new(text, delimiter);
    let is_value = |cell: &str| is_entry(cell) || cell.parse::<Rate>().is_ok();
    for _ in 0..above {
        let Some(Row { number, cells, .. }) = rows.next()? else { break };
        require!(
            !cells.iter().any(|(column, cell)| *column > 0 && is_value(cell)),
            "row {number} looks like a rule, and is above the header: move the header to the top"
        );
    }
    let row = rows.next()?.expect("this row has been read before");
    let read = if layout.columns.is_empty() { by_keys(&row)? } else { by_titles(&row, &wanted)? };
    require!(
        naming.0 == Column::Group || read.iter().all(|it| it.0 != Column::Group),
        "row {} has both {} and group: the column for a rule's group is parent",
        row.number,
        naming.0
    );
    Ok(Some((Header { read, width: row.width, naming }, rows)))
}

fn by_keys(row: &Row) -> Result<Vec<(Column, Vec<usize>)>> {
    /// Any other header may be a misspelt key, or a limit under another name.
    const OF_REMARKS: [&str; 4] = ["comment", "description", "note", "remark"];
    let mut read = Vec::new();
    for (index, title) in &row.cells {
        if OF_REMARKS.contains(&normal(title).trim_end_matches('s')) {
            read.push((Column::Remarks, vec![*index]));
            continue;
        }
        let place = || format!("row {}, column {}", row.number, index + 1);
        let column = Column::named(title).map_err(|error| {
            invalid!("{}: {error} (to ignore a column, name the others with columns)", place())
        })?;
        require!(
            read.iter().all(|(other, _)| *other != column),
            "{}: {} is written twice: keep one",
            place(),
            quoted(title)
        );
        read.push((column, vec![*index]));
    }
    Ok(read)
}

fn by_titles(row: &Row, wanted: &[(Column, String)]) -> Result<Vec<(Column, Vec<usize>)>> {
    let titles = Vec::from_iter(row.cells.iter().map(|(index, title)| (*index, normal(title))));
    let mut read: Vec<(Column, Vec<usize>)> = Vec::new();
    for (column, title) in wanted {
        let word = normal(title);
        let mut found = titles.iter().filter(|(_, other)| *other == word);
        let Some(&(index, _)) = found.next() else {
            let all = Vec::from_iter(row.cells.iter().map(|(_, title)| &**title));
            let mend =
                likely(title, &all).unwrap_or_else(|| "check the export, and columns".into());
            return Err(invalid!(
                "row {} has no header {}, for {column}: {mend}",
                row.number,
                quoted(title)
            ));
        };
        require!(
            found.next().is_none(),
            "row {} has the header {} twice: rename one",
            row.number,
            quoted(title)
        );
        match read.iter_mut().find(|(other, _)| other == column) {
            Some((_, indexes)) => indexes.push(index),
            None => read.push((*column, vec![index])),
        }
    }
    Ok(read)
}
