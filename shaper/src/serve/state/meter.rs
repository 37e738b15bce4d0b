//! Turns the rules' counters, which never go back, into usage.

use std::collections::HashMap;

use anyhow::Result;
use shaper_common::abi::Counters;

use super::folder;
use super::format::{Counted, Saved};
use super::usage::{Bytes, Usage};
use crate::kernel::Attachment;
use crate::report::{Counts, Snapshot};
use crate::serve::post;

pub struct Meter {
    pub usage: Usage,
    /// What each rule had passed at the last reading.
    passed: HashMap<String, Bytes>,
}

fn passed(counters: [Counters; 2]) -> Bytes {
    counters.map(|it| Counts::from(it).passed.bytes)
}

impl Meter {
    pub fn resume(Counted { rules, usage }: &Counted) -> Self {
        Self {
            usage: usage.clone(),
            passed: rules.iter().map(|(name, it)| (name.clone(), passed(it.0))).collect(),
        }
    }

    /// Goes on to today, in local time, and says whether that is a new day.
    pub fn turn(&mut self) -> bool {
        self.usage.turn_to(jiff::ZonedDateTime::now().date())
    }

    /// Hands each rule's counters on to `keep`. Those of a rule that was removed and has come back start at zero.
    pub fn read(&mut self, snapshot: &Snapshot, mut keep: impl FnMut(&str, [Counters; 2])) {
        self.passed.retain(|name, _| snapshot.rules.contains_key(name));
        for name in snapshot.ids.rules.keys() {
            let counters = snapshot.counters(name);
            let (now, before) =
                (passed(counters), self.passed.get(name).copied().unwrap_or_default());
            if let Some(rule) = snapshot.rules.get(name).filter(|_| now != before) {
                self.usage.add(
                    name,
                    rule,
                    [0, 1].map(|way| now[way].checked_sub(before[way]).unwrap_or(now[way])),
                );
                self.passed.insert(name.clone(), now);
            }
            keep(name, counters);
        }
    }
}

/// What the service has saved, and what has passed since. None if no service counts for the attachment.
pub fn usage_of(attachment: &Attachment) -> Result<Option<Usage>> {
    let Some(notice) = post::notice_of(attachment)? else { return Ok(None) };
    let saved: Saved<Counted> = folder::read(&notice.state)?.unwrap_or_default();
    let mut meter = Meter::resume(&saved.state);
    if meter.usage.since(Default::default()).is_none() {
        meter.turn();
    }
    attachment.store.meters().inspect(|snapshot| meter.read(snapshot, |_, _| ()))?;
    Ok(Some(meter.usage))
}
