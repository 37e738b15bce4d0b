//! A stored policy with its lists read, and how the next one differs.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use anyhow::Result;
use ipnet::IpNet;

use super::What;
use crate::kernel::{LASTING, Part, Store, StoredPolicy, clock};
use crate::policy::lists::{Action, Lists, Timed, list_name};
use crate::policy::prefix::Prefixes;
use crate::policy::{phrases_of_list, phrases_of_rules};
use crate::report::seconds;
use crate::report::text::time_left;

#[derive(Clone)]
pub struct View {
    pub stored: Rc<StoredPolicy>,
    /// These two are as they are stored.
    pub lists: Rc<Lists>,
    pub timed: Rc<Timed>,
    is_on_trial: bool,
}

impl View {
    /// It reads only the lists that differ from those of an `earlier` one.
    pub fn of(stored: &Rc<StoredPolicy>, earlier: Option<&Self>) -> Result<Self> {
        let same = |part| earlier.filter(|it| it.stored.edition(part) == stored.edition(part));
        let lists = same(Part::Lists).map(|it| Ok(it.lists.clone()));
        let timed = same(Part::Timed).map(|it| Ok(it.timed.clone()));
        Ok(Self {
            lists: lists.unwrap_or_else(|| stored.read(Part::Lists).map(Rc::new))?,
            timed: timed.unwrap_or_else(|| stored.read(Part::Timed).map(Rc::new))?,
            stored: stored.clone(),
            is_on_trial: earlier.is_some_and(|it| it.is_on_trial),
        })
    }

    /// Goes on to the policy that is in force, and tells of the difference.
    pub fn advance(&mut self, store: &Store) -> Result<Vec<What>> {
        if Rc::ptr_eq(&self.stored, &store.state.current) {
            return Ok(Vec::new());
        }
        let new = Self::of(&store.state.current, Some(self))?;
        let old = std::mem::replace(self, Self { is_on_trial: store.state.trial.is_some(), ..new });
        let mut changes = Vec::new();
        for action in Action::BOTH {
            changes.extend(old.list_changes(self, action));
        }
        changes.extend(phrases_of_rules(&old.stored.rules, &self.stored.rules));
        let left = |until: u64| time_left(seconds(until.saturating_sub(clock::now().0)));
        let (overlay, earlier) = (&self.stored.notes.overlay, &old.stored.notes.overlay);
        let lapses = overlay.deadlines().filter(|new| earlier.deadlines().all(|it| it != *new));
        changes.extend(
            lapses
                .map(|(item, until)| format!("the change to {item} is undone in {}", left(until))),
        );
        match (old.is_on_trial, &store.state.trial) {
            (false, Some(trial)) => {
                changes.push(format!("on trial for {}", left(trial.deadline.0)))
            }
            (true, None) if old.stored.slot == self.stored.slot => {
                changes.push("the trial is confirmed".into())
            }
            (true, None) => changes.insert(0, "the trial is over".into()),
            _ => {}
        }
        let [was_over, is_over] = [&old, self].map(|it| &it.stored.notes.over_quota);
        let with_quota =
            |name: &String| Some((name.clone(), self.stored.rules.get(name)?.quota?.bytes));
        changes.extend(
            was_over
                .difference(is_over)
                .filter_map(with_quota)
                .map(|(name, _)| format!("rule {name} is within its quota again")),
        );
        let used = is_over.difference(was_over).filter_map(with_quota).map(|(rule, quota)| {
            What::QuotaUsed { monitor: self.stored.rules[&*rule].monitor, rule, quota }
        });
        Ok((!changes.is_empty())
            .then_some(What::Changed { changes })
            .into_iter()
            .chain(used)
            .collect())
    }

    fn list_changes(&self, new: &Self, action: Action) -> Vec<String> {
        let has_new_lists = !Rc::ptr_eq(&self.lists, &new.lists);
        let mut phrases = Vec::new();
        if has_new_lists {
            let name = format!("the policy's {action}");
            phrases = phrases_of_list(&name, &self.lists.policy[action], &new.lists.policy[action]);
        }
        let names = |view: &Self| {
            Vec::from_iter(
                view.lists.commands[action].keys().chain(view.timed[action].keys()).cloned(),
            )
        };
        for name in BTreeSet::from_iter(names(self).into_iter().chain(names(new))) {
            let [old, new] = [self, new].map(|view| view.entries(action, &name, has_new_lists));
            // One whose deadline has moved was added again.
            let stayed =
                old.iter().filter(|(prefix, until)| new.get(prefix).is_none_or(|it| it == *until));
            let [old, new]: [Prefixes; 2] =
                [stayed.map(|it| *it.0).collect(), new.keys().copied().collect()];
            phrases.extend(phrases_of_list(&list_name(action, &name), &old, &new));
        }
        phrases
    }

    /// Those of a command's list that are in force, with their deadlines.
    fn entries(&self, action: Action, name: &str, with_long_lists: bool) -> BTreeMap<IpNet, u64> {
        let lasting = self.lists.commands[action].get(name).filter(|_| with_long_lists);
        let lasting =
            lasting.into_iter().flat_map(|list| list.iter().map(|&prefix| (prefix, LASTING)));
        let (timed, now) = (self.timed[action].get(name).into_iter().flatten(), clock::now());
        lasting
            .chain(timed.map(|(&prefix, &until)| (prefix, until)))
            .filter(|it| it.1 > now.0)
            .collect()
    }
}
