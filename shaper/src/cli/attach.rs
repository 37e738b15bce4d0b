use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use indicatif::{DecimalBytes, HumanCount};
use shaper_common::abi::WAYS;

use super::answer::Answer;
use super::flags::{Interface, PolicyFlags, Wanted};
use super::guard::Guard;
use super::set;
use crate::compile;
use crate::doctor::{self, Session, Setup};
use crate::error::shell_word;
use crate::kernel::{self, Attachment, Change, Installed, Mode, Request, Target, privilege};
use crate::policy::{DEFAULT, counted, describe};

/// With more rules than this, `attach` leaves listing them to `show`.
const MOST_DESCRIBED: usize = 12;

/// Start limiting, and exit. On an interface that shaper holds, replace the program without a gap
#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    interface: Interface,
    #[command(flatten)]
    placement: Placement,
    #[command(flatten)]
    guard: Guard,
    #[command(flatten)]
    policy: PolicyFlags,
}

#[derive(Args)]
pub struct Placement {
    /// Where to decide on frames
    #[arg(long, value_enum, default_value_t)]
    mode: ModeFlag,
    /// How many sources to keep track of, at 138 bytes each or more [default: 262144]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1 << 24))]
    max_sources: Option<u32>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum ModeFlag {
    /// The mode in use, or else the best of the others that the interface takes
    #[default]
    Auto,
    /// XDP in the driver, the fastest
    Native,
    /// XDP in the kernel's network stack
    Generic,
    /// A tc ingress filter
    Tc,
}

impl Placement {
    pub fn request(&self) -> Request {
        let mode = match self.mode {
            ModeFlag::Auto => None,
            ModeFlag::Native => Some(Mode::Native),
            ModeFlag::Generic => Some(Mode::Generic),
            ModeFlag::Tc => Some(Mode::Tc),
        };
        Request {
            mode,
            capacity: self.max_sources.map(|count| count.next_multiple_of(WAYS)),
            ..Request::default()
        }
    }
}

impl Attach {
    pub fn run(self) -> Result<Answer> {
        let wanted = self.policy.read()?;
        let is_edit = matches!(wanted, Wanted::Rule(..));
        let is_held = || {
            let link = Attachment::link_of(&self.interface.name);
            link.is_ok_and(|link| !matches!(Attachment::find(&link), Ok(None)))
        };
        // Flags that make no rule by themselves may still change one.
        let policy = match wanted.policy() {
            Err(_) if is_edit && is_held() => None,
            policy => policy?,
        };
        let mut warnings =
            policy.as_ref().map_or(Ok(Vec::new()), |policy| compile::check(&policy.rules))?;
        privilege::require()?;
        let (word, trial) = (&self.interface.name, self.guard.trial.length());
        let mut links = Target::named(word)?.all_links()?;
        if let Ok(attachment) = Attachment::open(word) {
            links.extend(attachment.members()?.links());
        }
        let session = self.guard.session(links);
        let features =
            policy.as_ref().map(|it| compile::features_for(&it.rules)).unwrap_or_default();
        let request = Request { features, trial, ..self.placement.request() };
        let Installed { mut attachment, reason, replaced } =
            kernel::install(word, &request, None, |stored| {
                let change = match &wanted {
                    Wanted::Rule(item, edits) => set::change(stored, item, edits, None)?,
                    Wanted::Policy(policy) => Change::to_policy(stored, policy)?,
                    Wanted::Nothing => Change::default(),
                };
                Session::spare(session.as_ref(), stored, change)
            })?;
        if is_edit && replaced {
            warnings.clone_from(&attachment.current().warnings);
        }
        attachment.unlock();
        self.guard.trial.begin(&attachment);

        let (link, store, rules) =
            (&attachment.link, &attachment.store, &attachment.current().rules);
        let mode = store.mode().map_or("no", Mode::name);
        let reason = reason.map(|reason| format!(", because {reason}")).unwrap_or_default();
        let fate = match (replaced, &policy) {
            (false, _) => "",
            _ if is_edit => "; the program is replaced, and one rule changed",
            (true, None) => "; the program is replaced, and the policy kept",
            (true, Some(_)) => "; the program and the policy are replaced",
        };
        let mut text = format!("attached to {attachment} in {mode} mode{reason}{fate}\n");
        if store.is_set() {
            let names =
                Vec::from_iter(attachment.members()?.links().iter().map(ToString::to_string));
            text += &match names.len() {
                ..=MOST_DESCRIBED => format!("interfaces: {}\n", names.join(", ")),
                count => format!("{count} interfaces\n"),
            };
        }
        if let Ok(memory) = store.meters().memory() {
            let sources = HumanCount(store.table.capacity().into());
            text += &format!("kernel memory: {} for {sources} sources\n", DecimalBytes(memory));
        }
        if rules.len() > MOST_DESCRIBED {
            let rules = counted(rules.len(), "rule", "rules");
            text +=
                &format!("{rules}; `shaper show {}` lists them\n", shell_word(&attachment.name()));
        } else {
            let named = rules.iter().filter(|(name, _)| *name != DEFAULT);
            for (name, rule) in rules.get_key_value(DEFAULT).into_iter().chain(named) {
                text += &format!("\n{}", describe(name, rule));
            }
        }
        doctor::on_moving(link, Setup::of(&attachment)).inspect(|note| log::info!("{note}"));
        warnings.extend(doctor::new_gaps(&attachment, None));
        warnings.extend(doctor::without_fleet(&attachment));
        if policy.is_some() || is_edit {
            warnings.extend(doctor::denied_gateways(&attachment, &Change::default(), None));
        }
        Ok(Answer { text, warnings })
    }
}
