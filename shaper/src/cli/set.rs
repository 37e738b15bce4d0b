use anyhow::{Result, bail, ensure};
use clap::Args;

use super::answer::Answer;
use super::flags::{Interface, OtherItem, RuleFlags};
use super::guard::Guard;
use super::show;
use crate::compile;
use crate::doctor::{self, Setup};
use crate::error::{invalid, require, shell_word, suggestion};
use crate::kernel::{Attachment, Change, StoredPolicy, clock};
use crate::policy::{
    Edits, Interfaces, Item, Key, Kind, Notes, Rule, Span, describe, describe_item, rule_name,
};
use crate::serve::post::is_served;

/// Create a rule, or change the given fields of one
#[derive(Args)]
pub struct Set {
    #[command(flatten)]
    interface: Interface,
    /// Undo the change after this time, such as 2h. It needs `shaper serve`
    #[arg(long = "for", value_name = "TIME")]
    lifetime: Option<Span>,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    other: OtherItem,
    #[command(flatten)]
    rule: RuleFlags,
}

impl Set {
    pub fn run(self) -> Result<Answer> {
        let (other, edits) = (self.other.item()?, &self.rule.edits()?);
        require!(
            edits.keys != Default::default() || other.is_some(),
            "nothing to set: give a flag such as --rate 1000pps"
        );
        let item = other.or(self.rule.rule_name(edits)?.map(|name| Item::rule(&name))).ok_or_else(
            || invalid!("a rule that matches on these needs a name: add --rule NAME"),
        )?;
        if let Some(text) = self.retune(&item, edits)? {
            return Ok(Answer { text, warnings: Vec::new() });
        }
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let (edited, notes) = attachment.current().rules.edited(&item, edits)?;
        notes.say();
        let description = describe_item(&item, &edited);
        ensure!(
            !edits.keys.has(Key::Quota) || edited.quota.is_none() || is_served(&attachment)?,
            "a quota needs the service, which counts usage: start `shaper serve {} --config FILE`",
            shell_word(&attachment.name())
        );
        ensure!(
            self.lifetime.is_none() || is_served(&attachment)?,
            "--for needs the service, which undoes the change: start `shaper serve {}`, or use --trial",
            shell_word(&attachment.name())
        );
        let until = self.lifetime.map(|it| clock::now().plus(it.nanoseconds()).0);
        let mut warnings =
            commit(&mut attachment, &self.guard, |stored| change(stored, &item, edits, until))?;
        show::lapses(&attachment.current().notes.overlay, &item)
            .for_each(|lapse| log::info!("{item}: {lapse}"));
        if edits.keys.has(Key::Interface) && !is_within(&edited.interface, &attachment) {
            let named = edited.interface.to_string();
            warnings.push(format!(
                "{item} takes no frame, since {} is not part of {attachment}",
                named.escape_debug()
            ));
        }
        let fleet = attachment.store.fleet_report();
        if edited.fleet {
            warnings.extend(doctor::without_fleet(&attachment));
            if fleet.is_some_and(|fleet| fleet.served && fleet.members > 1) {
                log::info!("this changes one member of the fleet: give the others the same rule");
            }
        }
        // Freeing thousands of rules one by one would only delay the exit.
        std::mem::forget(attachment);
        Ok(Answer { text: description, warnings })
    }

    /// Takes the quick way among thousands of rules, if it can, and gives the rule's description.
    fn retune(&self, item @ Item { kind, name }: &Item, edits: &Edits) -> Result<Option<String>> {
        let needs_others = [Key::Plan, Key::Parent, Key::Quota, Key::Suspended]
            .into_iter()
            .any(|key| edits.keys.has(key));
        if self.guard.trial.length().is_some()
            || self.lifetime.is_some()
            || needs_others
            || *kind != Kind::Rule
        {
            return Ok(None);
        }
        let mut notes = Notes::default();
        let retuned = Attachment::retune(&self.interface.name, name, |rules| {
            let rule;
            (rule, notes) = rules.edited(item, edits)?;
            // A slow rule could cut off the SSH session, which takes all the rules to tell.
            Ok(Some(rule).filter(|rule| !doctor::is_slow(rule)))
        })?;
        Ok(retuned.inspect(|_| notes.say()).map(|rule| describe(name, &rule)))
    }
}

/// Whether the attachment has one of the interfaces, or may get one.
fn is_within(named: &Interfaces, attachment: &Attachment) -> bool {
    match &attachment.current().notes.interfaces {
        Some(set) => named.overlap(set) || (named.has_pattern() && set.has_pattern()),
        None => named.admit(&attachment.link.name),
    }
}

/// Remove a rule, a group or a plan. `default` stays, and loses its limits
#[derive(Args)]
pub struct Unset {
    #[command(flatten)]
    interface: Interface,
    /// The rule's name
    #[arg(value_name = "NAME", required_unless_present = "other")]
    rule: Option<String>,
    #[command(flatten)]
    other: OtherItem,
    #[command(flatten)]
    guard: Guard,
}

impl Unset {
    pub fn run(self) -> Result<Answer> {
        let item = match &self.rule {
            Some(name) => Item::rule(&rule_name(name)?),
            None => self.other.item()?.ok_or_else(|| invalid!("give a rule's name"))?,
        };
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let rules = &attachment.current().rules;
        if rules.item(&item).is_none() {
            let names: Vec<_> = rules.of(item.kind).keys().map(String::as_str).collect();
            bail!("{} has no {item}: {}", attachment, suggestion(&item.name, &names));
        }
        if let Some(user) = rules.user_of(&item) {
            return Err(invalid!("{item} is in use, by {user} for one: give those another first"));
        }
        let warnings = commit(&mut attachment, &self.guard, |stored| {
            Change::to_rules(stored, |rules, overlay| {
                overlay.forget_lapses(&item);
                rules.replace([(&item, None)])
            })
        })?;
        let text = match item.is_default() {
            true => describe(&item.name, &Rule::default()),
            false => format!("removed {item}\n"),
        };
        Ok(Answer { text, warnings })
    }
}

/// Changes the given keys of an item: for good, or `until` a time.
pub(super) fn change(
    stored: &StoredPolicy,
    item: &Item,
    edits: &Edits,
    until: Option<u64>,
) -> Result<Change> {
    Change::to_rules(stored, |rules, overlay| {
        rules.edit(item, edits)?;
        let keys = edits.keys.keys().map(|key| key.name().to_owned());
        match until {
            None => overlay.settle(item, |key| edits.keys.keys().all(|it| it.name() != key)),
            Some(until) => {
                let [before, after] = [&stored.rules, rules].map(|it| it.written(item));
                if stored.notes.served_as.is_some() {
                    overlay.cover(item, before.clone());
                }
                overlay.add_lapse(item, [before, after], keys.collect(), until);
            }
        }
        Ok(())
    })
}

/// Makes an edit that has been tried out, and gives the warnings that it brings.
fn commit(
    attachment: &mut Attachment,
    guard: &Guard,
    edit: impl Fn(&StoredPolicy) -> Result<Change>,
) -> Result<Vec<String>> {
    let before = Setup::of(attachment);
    let old = attachment.current().rules.clone();
    // A trial may have run out meanwhile, so the edit is made anew on what is in force.
    guard.commit(attachment, edit)?;
    attachment.unlock();
    let mut warnings = attachment.current().warnings.clone();
    if !warnings.is_empty() {
        let known = compile::check(&old).unwrap_or_default();
        warnings.retain(|warning| !known.contains(warning));
    }
    warnings.extend(doctor::new_gaps(attachment, Some(before)));
    Ok(warnings)
}
