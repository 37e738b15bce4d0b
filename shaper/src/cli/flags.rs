//! Arguments that several commands take.

use std::borrow::Cow;
use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches};

use crate::error::require;
use crate::policy::prefix::{Reader, Shown};
use crate::policy::{
    DEFAULT, Edits, Form, Item, Key, Kind, Notes, Policy, Reading, file, name_of, read_text,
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
    texts: Vec<(Key, Vec<String>)>,
    /// For each of [`Key::FROM_FILES`].
    files: [Vec<PathBuf>; 2],
    only: Vec<String>,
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
            flag.help(format!("As --{key}, from a list file, which is read once"))
                .help_heading(heading(key))
                .group("files")
        });
        let only = Arg::new("only")
            .long("only")
            .value_name("VALUE")
            .action(ArgAction::Append)
            .requires("files");
        let only = only
            .help("Keep the rows of those files that have this field, such as a country's code");
        let group = ArgGroup::new("files").multiple(true);
        command
            .arg(rule)
            .args(flags)
            .group(group)
            .args(files)
            .arg(only.help_heading(heading(Key::Source)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for RuleFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let all = |name| matches.get_many::<String>(name).into_iter().flatten();
        let texts = Key::ALL.iter().map(|&key| (key, Vec::from_iter(all(key.name()).cloned())));
        Ok(Self {
            name: matches.get_one("rule").cloned(),
            texts: texts.filter(|(_, texts)| !texts.is_empty()).collect(),
            files: Key::FROM_FILES.map(|(_, name)| all(name).map(PathBuf::from).collect()),
            only: all("only").map(|field| field.trim().to_owned()).collect(),
        })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl RuleFlags {
    fn is_empty(&self) -> bool {
        self.name.is_none() && self.texts.is_empty() && self.files.iter().all(Vec::is_empty)
    }

    /// Reads them, and says what there is to note of their spelling.
    pub fn edits(&self) -> Result<Edits> {
        let (mut edits, mut notes) = (Edits::default(), Notes::default());
        for (key, texts) in &self.texts {
            notes.extend(edits.set(*key, texts)?);
        }
        let reading = Reading { only: self.only.iter().cloned().collect(), ..Reading::default() };
        let given = Key::FROM_FILES.into_iter().zip(&self.files);
        for ((key, name), paths) in given.filter(|(_, paths)| !paths.is_empty()) {
            if matches!(&paths[..], [only] if only.as_os_str().eq_ignore_ascii_case("none")) {
                edits.set(key, &["none"])?;
                continue;
            }
            let mut reader = Reader::default();
            for path in paths {
                let read = read_text(path)
                    .and_then(|text| reader.add_list(&text, &name_of(path), &reading));
                read.with_context(|| format!("--{name}"))?;
            }
            notes.extend(reader.notes());
            edits.add_prefixes(key, &reader.finish());
        }
        notes.say();
        Ok(edits)
    }

    /// The rule that their `edits` are about, unless those need `--rule` to say.
    pub fn rule_name(&self, edits: &Edits) -> Result<Option<String>> {
        if let Some(name) = &self.name {
            return rule_name(name).map(Some);
        }
        let matches = Vec::from_iter(edits.keys.keys().filter(|key| key.matches()));
        Ok(match (&matches[..], &edits.values.source[..]) {
            ([], _) => Some(DEFAULT.into()),
            ([Key::Source], &[prefix]) => Some(Shown(prefix).to_string()),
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

/// What [`PolicyFlags`] say.
pub enum Wanted {
    Nothing,
    Policy(Policy),
    Rule(Item, Box<Edits>),
}

impl PolicyFlags {
    pub fn read(&self) -> Result<Wanted> {
        if let Some(path) = &self.config {
            require!(
                self.rule.is_empty(),
                "--config gives the whole policy, so rule flags would be ignored: put them in the file"
            );
            let (policy, notes) = file::load(path)?;
            notes.say();
            return Ok(Wanted::Policy(policy));
        }
        if self.rule.is_empty() {
            return Ok(Wanted::Nothing);
        }
        let edits = self.rule.edits()?;
        let name = self.rule.rule_name(&edits)?;
        require!(
            name.is_some() || edits.values.fields().any(|(key, _)| key.matches()),
            "`none` takes a match away from a rule: say which with --rule"
        );
        Ok(Wanted::Rule(Item::rule(name.as_deref().unwrap_or("main")), edits.into()))
    }
}

impl Wanted {
    /// The policy that it makes by itself.
    pub fn policy(&self) -> Result<Option<Cow<'_, Policy>>> {
        Ok(match self {
            Self::Nothing => None,
            Self::Policy(policy) => Some(Cow::Borrowed(policy)),
            Self::Rule(item, edits) => {
                let mut policy = Policy::default();
                policy.rules.edit(item, edits)?;
                Some(Cow::Owned(policy))
            }
        })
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
