//! Finds the JSON objects that `only` picks. The field that does so may follow the addresses, so this
//! is a pass of its own.

use anyhow::Result;

use super::Reading;
use super::entry::Entry;
use super::json_events::{Event, walk};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pick {
    #[default]
    Nothing,
    /// Its own entries, for a field among its tags or in an object that describes it. That must not
    /// pick the objects within it: a file may start by naming all of its regions.
    Own,
    Whole,
}

struct Open {
    number: usize,
    /// How many arrays are open within it.
    arrays: usize,
    has_entries: bool,
}

/// For each object, in the order in which they open.
pub fn picks(text: &str, name: &str, reading: &Reading) -> Result<Vec<Pick>> {
    let (mut picks, mut open) = (Vec::new(), Vec::<Open>::new());
    walk(text, name, |event| {
        let (is_picked, has_entries, pick) = match event {
            Event::Object => {
                open.push(Open { number: picks.len(), arrays: 0, has_entries: false });
                picks.push(Pick::Nothing);
                return Ok(());
            }
            Event::Text(text) => {
                (reading.only.picks(text), Entry::parse(text).is_some(), Pick::Whole)
            }
            Event::Number(number) => (reading.only.picks(&number.to_string()), false, Pick::Whole),
            Event::ObjectEnd => open.pop().map_or((false, false, Pick::Nothing), |inner| {
                let describes = !inner.has_entries && picks[inner.number] != Pick::Nothing;
                (describes, inner.has_entries, Pick::Own)
            }),
            _ => (false, false, Pick::Nothing),
        };
        let Some(object) = open.last_mut() else { return Ok(()) };
        object.has_entries |= has_entries;
        match event {
            Event::Array => object.arrays += 1,
            Event::ArrayEnd => object.arrays -= 1,
            _ if is_picked => {
                let pick = if object.arrays == 0 { pick } else { Pick::Own };
                picks[object.number] = pick.max(picks[object.number]);
            }
            _ => {}
        }
        Ok(())
    })?;
    Ok(picks)
}
