//! Watches one attachment: its changes, floods and bans, and the changes whose time is over.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::abi::{Features, Nanos};

use super::herald::Herald;
use super::pacer::Chore;
use crate::events::{View, What};
use crate::kernel::{Attachment, Change, StoredPolicy, clock};
use crate::policy::prefix::Shown;
use crate::report::watch::Watch;
use crate::report::{seconds, source_name};

/// By rule and source.
pub type Bans = BTreeMap<(String, IpNet), Ban>;

#[derive(Clone, Copy, PartialEq)]
pub struct Ban {
    pub until: Nanos,
    /// Whether it depends on no trial, and on no rule's `monitor`.
    pub is_for_good: bool,
}

pub struct Watcher {
    pub attachment: Attachment,
    pub view: View,
    pub bans: Bans,
    floods: Watch,
    counting: Chore,
}

impl Watcher {
    pub fn new(attachment: Attachment) -> Result<Self> {
        let view = View::of(&attachment.store.state.current, None)?;
        let (floods, counting) = (Watch::sparing(), Chore::every(Duration::from_millis(250)));
        Ok(Self { bans: bans_of(&attachment), view, attachment, floods, counting })
    }

    /// Tells of any change since the last look, as one of this `cause`.
    pub fn note_changes(&mut self, herald: &mut Herald, cause: &str) -> Result<()> {
        self.attachment.store.reread()?;
        herald.tell(&self.attachment.name(), self.view.advance(&self.attachment.store)?, cause);
        Ok(())
    }

    /// Says whether it has also looked at the counters and the bans, which it does less often.
    pub fn look(&mut self, herald: &mut Herald, is_last: bool) -> Result<bool> {
        self.note_changes(herald, "a command")?;
        if !self.counting.is_due() && !is_last {
            return Ok(false);
        }
        let (start, store) = (Instant::now(), &self.attachment.store);
        let mut events = Vec::new();
        if store.features().contains(Features::TOTALS) || self.floods.is_following() {
            events.extend(
                store
                    .meters()
                    .inspect(|snapshot| self.floods.update(snapshot))?
                    .into_iter()
                    .map(What::from),
            );
        }
        let (old, now) =
            (std::mem::replace(&mut self.bans, bans_of(&self.attachment)), clock::now());
        let new = self
            .bans
            .iter()
            .filter(|(key, ban)| old.get(key).is_none_or(|it| it.until < ban.until));
        events.extend(new.map(|((name, source), ban)| {
            let rule = store.state.current.rules.get(name);
            What::Banned {
                rule: name.clone(),
                source: Shown(source_name(rule, *source)).to_string(),
                seconds: seconds(ban.until.0.saturating_sub(now.0)).ceil(),
                monitor: rule.is_some_and(|it| it.monitor),
            }
        }));
        herald.tell(&self.attachment.name(), events, "");
        self.counting.done(start);
        Ok(true)
    }

    /// Makes a change of the service's own, which no trial holds up or undoes.
    pub fn commit(
        &mut self,
        herald: &mut Herald,
        cause: &str,
        edit: impl Fn(&StoredPolicy) -> Result<Change>,
    ) -> Result<()> {
        self.with_lock(herald, cause, |attachment| {
            attachment.commit(None, |stored| Ok(Change { outlasts_trial: true, ..edit(stored)? }))
        })
    }

    pub fn with_lock<T>(
        &mut self,
        herald: &mut Herald,
        cause: &str,
        job: impl FnOnce(&mut Attachment) -> Result<T>,
    ) -> Result<T> {
        self.attachment = Attachment::lock(&self.attachment.link_name()?)?;
        let result =
            self.note_changes(herald, "a command").and_then(|()| job(&mut self.attachment));
        let noted = self.note_changes(herald, cause);
        self.attachment.unlock();
        noted.and(result)
    }

    /// Makes these the rules that have used their quotas up.
    pub fn hold_to_quotas(&mut self, herald: &mut Herald, names: &BTreeSet<String>) -> Result<()> {
        if self.attachment.current().notes.over_quota == *names {
            return Ok(());
        }
        self.commit(herald, "a quota", |stored| {
            let mut notes = stored.notes.clone();
            notes.over_quota.clone_from(names);
            Ok(Change::to(stored, stored.rules.clone(), notes))
        })
    }

    /// Undoes the changes that were made with `--for`, once their time is over.
    pub fn end_lapses(&mut self, herald: &mut Herald) -> Result<()> {
        let (state, now) = (&self.attachment.store.state, clock::now());
        if !state
            .live()
            .flat_map(|it| it.notes.overlay.deadlines())
            .any(|(_, until)| until <= now.0)
        {
            return Ok(());
        }
        self.commit(herald, "the end of a --for", |stored| {
            Change::to_rules(stored, |rules, overlay| {
                overlay.expire(rules, now.0);
                Ok(())
            })
        })
    }
}

fn bans_of(attachment: &Attachment) -> Bans {
    let (store, now) = (&attachment.store, clock::now());
    if !store.features().contains(Features::BANS) {
        return Bans::new();
    }
    let mut banned = store.table.all().filter(|it| it.is_banned(now)).peekable();
    let owners =
        banned.peek().map(|_| attachment.current().runtime.ids.by_owner()).unwrap_or_default();
    let bans = banned.filter_map(|tracked| {
        let (rule, identity) = owners.get(&tracked.source_owner())?;
        let source = tracked.prefix(identity.prefix_length(tracked.is_ipv6()));
        let ban =
            Ban { until: tracked.banned_until(), is_for_good: tracked.is_banned_for_good(now) };
        Some((((*rule).to_owned(), source), ban))
    });
    bans.collect()
}
