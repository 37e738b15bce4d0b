use std::cell::RefCell;

use anyhow::{Result, bail};
use clap::Args;

use super::flags::{Interface, RuleFlags};
use super::trial::Trial;
use crate::compile;
use crate::error::{invalid, require, suggestion};
use crate::kernel::{Attachment, Change};
use crate::policy::{DEFAULT, Rule, Rules, describe, rule_name};

/// Create a rule, or change the given fields of one
#[derive(Args)]
pub struct Set {
    #[command(flatten)]
    interface: Interface,
    #[command(flatten)]
    trial: Trial,
    #[command(flatten)]
    rule: RuleFlags,
}

impl Set {
    pub fn run(self) -> Result<()> {
        require!(!self.rule.edits.is_empty(), "nothing to set: give a flag such as --rate 1000pps");
        let name = self.rule.rule_name()?.ok_or_else(|| {
            invalid!("a rule that matches on these needs a name: add --rule NAME")
        })?;
        self.rule.check_spelling()?;
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let mut rules = attachment.current().rules.clone();
        rules.edit(&name, &self.rule.edits)?;
        let description = describe(&name, &rules[&name]);
        commit(&mut attachment, &self.trial, rules)?;
        Ok(out!("{description}")?)
    }
}

/// Remove a rule. `default` stays, and loses its limits
#[derive(Args)]
pub struct Unset {
    #[command(flatten)]
    interface: Interface,
    /// The rule's name
    #[arg(value_name = "NAME")]
    rule: String,
    #[command(flatten)]
    trial: Trial,
}

impl Unset {
    pub fn run(self) -> Result<()> {
        let name = rule_name(&self.rule)?;
        let mut attachment = Attachment::lock(&self.interface.name)?;
        let mut rules = attachment.current().rules.clone();
        if rules.remove(&name).is_none() {
            let names: Vec<_> = rules.keys().map(String::as_str).collect();
            bail!("{} has no rule {name}: {}", attachment.link, suggestion(&name, &names));
        }
        commit(&mut attachment, &self.trial, rules)?;
        if name == DEFAULT {
            Ok(out!("{}", describe(DEFAULT, &Rule::default()))?)
        } else {
            Ok(out!("removed rule {name}\n")?)
        }
    }
}

/// Puts `rules` in force, and gives the warnings that the running ones did not have.
fn commit(attachment: &mut Attachment, trial: &Trial, rules: Rules) -> Result<()> {
    let (known, warnings) = (compile::check(&attachment.current().rules)?, compile::check(&rules)?);
    let rules = RefCell::new((rules != attachment.current().rules).then_some(rules));
    trial.commit(attachment, |_| Ok(Change { rules: rules.take(), ..Change::default() }))?;
    warnings
        .iter()
        .filter(|warning| !known.contains(warning))
        .for_each(|warning| log::warn!("{warning}"));
    Ok(())
}
