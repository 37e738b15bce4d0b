use anyhow::{Result, bail};
use clap::Args;

use super::flags::{Interface, RuleFlags};
use super::trial::Trial;
use crate::error::{invalid, require, suggestion};
use crate::kernel::{Attachment, Change};
use crate::policy::{DEFAULT, Rule, Rules, describe, rule_name};
use crate::{compile, console};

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
        commit(&mut attachment, &self.trial, &rules, |rules| rules.edit(&name, &self.rule.edits))?;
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
        commit(&mut attachment, &self.trial, &rules, |rules| {
            rules.remove(&name);
            Ok(())
        })?;
        if name == DEFAULT {
            Ok(out!("{}", describe(DEFAULT, &Rule::default()))?)
        } else {
            Ok(out!("removed rule {name}\n")?)
        }
    }
}

/// Makes an edit that has been tried out as `preview`, and gives the warnings that it brings.
fn commit(
    attachment: &mut Attachment,
    trial: &Trial,
    preview: &Rules,
    edit: impl Fn(&mut Rules) -> Result<()>,
) -> Result<()> {
    let (known, warnings) =
        (compile::check(&attachment.current().rules)?, compile::check(preview)?);
    // A trial may have run out since the preview, so the edit is made anew on what is in force.
    trial.commit(attachment, |stored| {
        let mut rules = stored.rules.clone();
        console::quietly(|| edit(&mut rules))?;
        Ok(Change { rules: (rules != stored.rules).then_some(rules), ..Change::default() })
    })?;
    warnings
        .iter()
        .filter(|warning| !known.contains(warning))
        .for_each(|warning| log::warn!("{warning}"));
    Ok(())
}
