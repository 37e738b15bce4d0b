//! Where shaper on an interface does less than its user expects. `doctor` lists these. `attach` refuses
//! those that it could foresee and its user mend, and the commands warn of the rest.

use anyhow::Result;
use shaper_common::abi::{Direction, Features};

use super::cookies;
use super::finding::Finding;
use crate::error::shell_word;
use crate::kernel::bypass::{self, Bypass};
use crate::kernel::link::Link;
use crate::kernel::{Attachment, LinkHooks, Mode, has_only_ingress, has_tcx};

/// How an interface is attached.
#[derive(Clone, Copy)]
pub struct Setup {
    mode: Option<Mode>,
    features: Features,
}

impl Setup {
    pub fn of(attachment: &Attachment) -> Self {
        Self { mode: attachment.store.mode(), features: attachment.store.features() }
    }

    fn has_queue(self, direction: Direction) -> bool {
        self.features.contains(direction.pick([Features::QUEUE, Features::OUT_QUEUE]))
    }

    fn uses_tc(self, direction: Direction) -> bool {
        match direction {
            Direction::In => self.mode == Some(Mode::Tc) || self.has_queue(direction),
            Direction::Out => self.features.contains(Features::OUT),
        }
    }
}

/// The warnings for an attachment, but for those that held `before` a change to it.
///
/// They follow a change that is in force, so a failure to look is only one more warning.
pub fn new_gaps(attachment: &Attachment, before: Option<Setup>) -> Vec<String> {
    let now = Setup::of(attachment);
    let hooked = now.features & (Features::QUEUES | Features::OUT | Features::COOKIES);
    if before.is_some_and(|before| before.features.contains(hooked)) {
        return Vec::new();
    }
    let warnings = |setup| -> Result<Vec<_>> {
        let (links, mut found) = (attachment.members()?.links(), Vec::new());
        for link in &links {
            found.extend(link.unless_gone(gaps(link, &links, Some(setup)))?.into_iter().flatten());
        }
        let mut warnings =
            Vec::from_iter(found.iter().filter(|it| it.mend.is_some()).map(Finding::warning));
        warnings.sort();
        warnings.dedup();
        Ok(warnings)
    };
    let new = || {
        let known = before.map(warnings).transpose()?.unwrap_or_default();
        anyhow::Ok(warnings(now)?.into_iter().filter(|warning| !known.contains(warning)).collect())
    };
    new().unwrap_or_else(|error| {
        vec![format!(
            "cannot check what {attachment} lets by ({error:#}): run `shaper doctor {}`",
            shell_word(&attachment.name())
        )]
    })
}

/// What a move to another network namespace would cost. It leaves a device's queue behind, and removes
/// its tc filters, but not its programs on tcx.
pub fn on_moving(link: &Link, setup: Setup) -> Option<String> {
    let lost = match Direction::BOTH.map(|way| setup.uses_tc(way)) {
        _ if has_tcx(link).unwrap_or(false) => {
            setup.features.intersects(Features::QUEUES).then_some("the waiting in its queue")?
        }
        _ if setup.mode == Some(Mode::Tc) => "its limits",
        [true, true] => "its rules with a queue, and its out- limits",
        [true, false] => "its rules with a queue",
        [false, true] => "its out- limits",
        [false, false] => return None,
    };
    Some(format!(
        "should you move {link} to another network namespace, attach it again there: a move ends {lost}"
    ))
}

/// With no `setup`, all that attaching could bring about.
pub(super) fn gaps(link: &Link, set: &[Link], setup: Option<Setup>) -> Result<Vec<Finding>> {
    let mut findings = of_device(link, set, setup)?;
    for direction in Direction::BOTH {
        findings.extend(of_hook(link, setup, direction)?);
    }
    let fatal = |it: Bypass| Finding::fatal(it.subject, it.text, it.mend);
    findings.extend(bypass::by_flowtables(link)?.into_iter().map(fatal));
    let has_cookies = setup.is_none_or(|setup| setup.features.intersects(Features::ANSWERS));
    let obstacles = cookies::obstacles(link, setup.and_then(|setup| setup.mode))?;
    findings.extend(obstacles.into_iter().map(|finding| finding.only_if(has_cookies)));
    if has_only_ingress(link)? {
        let text = "its qdisc `ingress` leaves no place for out- limits";
        let mend = format!(
            "move its filters to the qdisc `clsact`; see tc filter show dev {link} ingress"
        );
        findings.push(Finding::caution("tc egress", text, mend).only_if(setup.is_none()));
    }
    Ok(findings)
}

pub(super) fn of_device(link: &Link, set: &[Link], setup: Option<Setup>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let (kind, mode) = (link.kind.as_deref(), setup.and_then(|setup| setup.mode));
    let to_tc = format!("shaper attach {link} --mode tc");
    if let Some("bridge" | "openvswitch") = kind {
        findings.push(Finding::caution(
            "bridge",
            format!("{link} is a bridge, and sees only frames for this machine: those bridged from port to port are never limited"),
            format!("attach to its ports, which `ip link show master {link}` lists"),
        ));
    }
    let beside = bypass::by_other_members(link, set)?;
    findings.extend(beside.map(|it| Finding::caution(it.subject, it.text, it.mend)));
    if kind == Some("veth") && mode == Some(Mode::Native) {
        findings.push(Finding::caution(
            "veth",
            format!("native mode on a veth slows TCP several times over, since the peer of {link} must then send each segment by itself"),
            &to_tc,
        ));
    }
    let is_merging = match mode {
        None | Some(Mode::Tc) => false,
        _ if kind == Some("tun") => link.traits.has_offloads,
        _ => mode == Some(Mode::Generic) && kind.is_some(),
    };
    if is_merging {
        findings.push(Finding::caution(
            "merging",
            format!("{link} can be handed merged frames, and XDP has to take their segments for full ones"),
            to_tc,
        ));
    }
    Ok(findings)
}

fn of_hook(link: &Link, setup: Option<Setup>, direction: Direction) -> Result<Vec<Finding>> {
    let uses_tc = setup.is_none_or(|setup| setup.uses_tc(direction));
    let (hook, subject, limits) = direction.pick([
        ("ingress", "tc ingress", "--mode tc and --queue"),
        ("egress", "tc egress", "out- limits"),
    ]);
    let (mut filters, has_tcx) = (LinkHooks::on(link)?.filters, has_tcx(link)?);
    filters.retain(|filter| filter.direction == direction);
    let ours = filters.iter().position(|filter| filter.is_decider());
    let others = filters.iter().enumerate().filter(|(_, filter)| !filter.is_ours());
    let findings = others.map(|(place, filter)| {
        if !ours.map_or(!has_tcx && filter.holds_the_front(), |ours| place < ours) {
            return Finding::good(subject, format!("{filter} gets the frames that shaper passes"));
        }
        let text = format!("{filter} runs first on {link}, and what it accepts escapes {limits}");
        let mend = match !has_tcx && filter.holds_the_front() {
            true => {
                format!("add it again with a higher pref; see tc filter show dev {link} {hook}")
            }
            false => format!("shaper attach {link}"),
        };
        Finding::caution(subject, text, mend).only_if(uses_tc)
    });
    Ok(findings.collect())
}
