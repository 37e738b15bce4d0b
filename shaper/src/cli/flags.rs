//! Arguments that several commands take.

use std::io::{IsTerminal, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::console;
use crate::error::require;
use crate::policy::prefix::{Prefixes, Reader, Shown};
use crate::policy::{
    DEFAULT, Edits, Form, Item, Key, Kind, Policy, Reading, Rule, file, name_of, read_text,
    rule_name,
};

#[derive(Args)]
pub struct Interface {
    /// The network interface, or a set of them such as eth0,eth1 or 'vnet*'
    #[arg(id = "iface", value_name = "IFACE")]
    pub name: String,
}

/// What names a group or a plan, in place of a rule.
#[derive(Args)]
#[group(id = "other", multiple = false)]
pub struct OtherItem {
    /// A group, in place of a rule
    #[arg(long, value_name = "NAME", conflicts_with = "rule")]
    group: Option<String>,
    /// A plan, in place of a rule
    #[arg(long, value_name = "NAME", conflicts_with = "rule")]
    edit_plan: Option<String>,
}

impl OtherItem {
    pub fn item(&self) -> Result<Option<Item>> {
        let named = [(Kind::Group, &self.group), (Kind::Plan, &self.edit_plan)];
        let item = |(kind, name): (_, &Option<String>)| {
            Some(rule_name(name.as_ref()?).map(|name| Item { kind, name }))
        };
        named.into_iter().find_map(item).transpose()
    }
}

/// A flag for each [`Key`], and `--rule`.
pub struct RuleFlags {
    name: Option<String>,
    pub edits: Edits,
}

fn heading(key: Key) -> &'static str {
    use Key::*;
    match key {
        _ if key.matches() => "What the rule matches",
        Plan | Parent | MinRate | OutMinRate | Quota | OverQuota | Suspended | Framing => {
            "Subscribers and groups"
        }
        Drop | SubnetRate | WarmUp | SynCookies | DnsTruncate | PassReplies | BanAfter | BanFor
        | Fleet => "Against floods",
        Per | Ipv4Prefix | Ipv6Prefix | Shared => "What counts as one source",
        _ => "How it limits (`none` clears a key)",
    }
}

impl Args for RuleFlags {
    fn augment_args(command: Command) -> Command {
        const FIRST: [Key; 5] = [Key::Rate, Key::TotalRate, Key::Port, Key::Source, Key::Monitor];
        let keys = FIRST.iter().chain(Key::ALL.iter().filter(|key| !FIRST.contains(key)));
        let flags = keys.map(|key| {
            let flag = Arg::new(key.name()).long(key.name()).help(key.help());
            let flag = flag.help_heading(if FIRST.contains(key) {
                "What most rules need"
            } else {
                heading(*key)
            });
            match key.form() {
                Form::Switch => flag
                    .value_name("BOOL")
                    .num_args(0..=1)
                    .require_equals(true)
                    .default_missing_value("true"),
                Form::One(name) => flag.value_name(name),
                Form::Many(name) => flag.value_name(name).action(ArgAction::Append),
            }
        });
        let rule = Arg::new("rule")
            .long("rule")
            .value_name("NAME")
            .help("The rule's name [default: `default`, or the prefix of a lone --source]");
        let files = Key::FROM_FILES.map(|(key, name)| {
            let flag = Arg::new(name).long(name).value_name("FILE").action(ArgAction::Append);
            flag.help(format!("As --{key}, from a list file")).help_heading(heading(key))
        });
        command.arg(rule).args(flags).args(files)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

fn entries_of(path: &Path) -> Result<Vec<String>> {
    let mut reader = Reader::default();
    reader.add_list(&read_text(path)?, &name_of(path), &Reading::default())?;
    Ok(reader.finish().iter().map(|&prefix| Shown(prefix).to_string()).collect())
}

impl FromArgMatches for RuleFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |key: &Key| Some((*key, matches.get_many(key.name())?.cloned().collect()));
        let mut edits: Edits = Key::ALL.iter().filter_map(given).collect();
        for (key, name) in Key::FROM_FILES {
            for path in matches.get_many::<String>(name).into_iter().flatten() {
                let refuse = |error| {
                    clap::Error::raw(ErrorKind::ValueValidation, format!("--{name}: {error:#}"))
                };
                edits.entry(key).or_default().extend(entries_of(path.as_ref()).map_err(refuse)?);
            }
        }
        Ok(Self { name: matches.get_one("rule").cloned(), edits })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl RuleFlags {
    pub fn is_empty(&self) -> bool {
        self.name.is_none() && self.edits.is_empty()
    }

    /// Finds a misspelt value before the interface is looked for, and leaves the notes for later.
    pub fn check_spelling(&self) -> Result<()> {
        console::quietly(|| {
            self.edits.iter().try_for_each(|(&key, texts)| {
                Rule::default().set(key, texts).with_context(|| format!("--{key}"))
            })
        })
    }

    /// The rule that the flags are about, unless they need `--rule` to say.
    pub fn rule_name(&self) -> Result<Option<String>> {
        if let Some(name) = &self.name {
            return rule_name(name).map(Some);
        }
        Ok(match self.edits.iter().filter(|(key, _)| key.matches()).collect::<Vec<_>>()[..] {
            [] => Some(DEFAULT.into()),
            [(Key::Source, texts)] => {
                match console::quietly(|| Prefixes::parse(texts)).context("--source")?[..] {
                    [prefix] => Some(Shown(prefix).to_string()),
                    _ => None,
                }
            }
            _ => None,
        })
    }
}

/// A whole policy, from a file or from the flags of one rule.
#[derive(Args)]
pub struct PolicyFlags {
    /// A policy file, in place of rule flags
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    rule: RuleFlags,
}

impl PolicyFlags {
    pub fn policy(&self) -> Result<Option<Policy>> {
        if let Some(path) = &self.config {
            require!(
                self.rule.is_empty(),
                "--config gives the whole policy, so rule flags would be ignored: put them in the file"
            );
            return file::load(path).map(Some);
        }
        let Some((name, edits)) = self.edit()? else { return Ok(None) };
        let mut policy = Policy::default();
        policy.rules.edit(&Item::rule(&name), edits)?;
        Ok(Some(policy))
    }

    /// The rule that the flags are for, and what they say of it, unless there is a file or no flag.
    pub fn edit(&self) -> Result<Option<(String, &Edits)>> {
        if self.config.is_some() || self.rule.is_empty() {
            return Ok(None);
        }
        Ok(Some((self.rule.rule_name()?.unwrap_or_else(|| "main".to_owned()), &self.rule.edits)))
    }
}

#[derive(Args)]
pub struct ReportFlags {
    /// Print JSON, for scripts
    #[arg(long)]
    pub json: bool,
    /// How many sources to list, by drops and then by frames; 0 for all, and for all rules too
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
}

impl ReportFlags {
    pub fn top(&self) -> usize {
        if self.top == 0 { usize::MAX } else { self.top }
    }

    pub fn print(&self, report: &crate::report::Report) -> Result<()> {
        /// A terminal gets all rules up to this many, whatever `--top` says.
        const FEW_RULES: usize = 16;
        let most_rules =
            if stdout().is_terminal() { self.top().max(FEW_RULES) } else { usize::MAX };
        Ok(match self.json {
            true => out!("{}\n", serde_json::to_string(report)?),
            false => out!("{}", report.text(most_rules)),
        }?)
    }
}
