//! Where shaper on an interface does less than its user expects. `doctor` lists these, and the
//! commands that bring one about warn of it.

use anyhow::Result;
use shaper_common::abi::{Direction, Features};

use super::cookies;
use super::finding::{Finding, Grade};
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, Presence, has_only_ingress, nftables, program};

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
    let (link, now) = (&attachment.link, Setup::of(attachment));
    let hooked = now.features & (Features::QUEUES | Features::OUT | Features::COOKIES);
    if before.is_some_and(|before| before.features.contains(hooked)) {
        return Vec::new();
    }
    let warnings = |setup| -> Result<Vec<_>> {
        let found = gaps(link, Some(setup))?.into_iter().filter(|gap| gap.grade != Grade::Good);
        Ok(found.map(|gap| gap.warning()).collect())
    };
    let new = || {
        let known = before.map(warnings).transpose()?.unwrap_or_default();
        anyhow::Ok(warnings(now)?.into_iter().filter(|warning| !known.contains(warning)).collect())
    };
    new().unwrap_or_else(|error| {
        vec![format!("cannot check what {link} lets by ({error:#}): run `shaper doctor {link}`")]
    })
}

/// What a move to another network namespace would cost, which removes a device's tc filters.
pub fn on_moving(link: &Link, setup: Setup) -> Option<String> {
    let lost = match Direction::BOTH.map(|way| setup.uses_tc(way)) {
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
pub(super) fn gaps(link: &Link, setup: Option<Setup>) -> Result<Vec<Finding>> {
    let mut findings = of_device(link, setup)?;
    for direction in Direction::BOTH {
        findings.extend(of_hook(link, setup, direction)?);
    }
    // The kernel takes a frame back from an IFB device at a point after both tc and this hook.
    for chain in nftables::ingress_chains(link)? {
        let text = format!(
            "frames that go through a --queue on {link} skip the nftables ingress chain {chain}"
        );
        let mend = "move its rules to a prerouting chain, or leave out --queue";
        let matters = setup.is_none_or(|setup| setup.has_queue(Direction::In));
        findings.push(Finding::caution("nftables", text, mend).only_if(matters));
    }
    let has_cookies = setup.is_none_or(|setup| setup.features.contains(Features::COOKIES));
    let obstacles = cookies::obstacles(link, setup.and_then(|setup| setup.mode));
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

pub(super) fn of_device(link: &Link, setup: Option<Setup>) -> Result<Vec<Finding>> {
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
    let controller = link.controller.map(Link::with_index).transpose()?.flatten();
    if let Some(bond) =
        controller.filter(|upper| matches!(upper.kind.as_deref(), Some("bond" | "team")))
    {
        findings.push(Finding::caution(
            "bond",
            format!("{link} is a member of the bond {bond}: the other members are not covered, and attaching to each gives a source its rate on each"),
            format!("shaper attach {bond}"),
        ));
    }
    if kind == Some("veth") && mode.is_none_or(|mode| mode == Mode::Native) {
        findings.push(Finding::caution(
            "veth",
            format!("native mode on a veth slows TCP several times over, since the peer of {link} must then send each segment by itself"),
            &to_tc,
        ));
    }
    if mode == Some(Mode::Generic) && kind.is_some_and(|kind| kind != "tun") {
        findings.push(Finding::caution(
            "merging",
            format!(
                "{link} can be handed merged frames, and generic mode counts each as one packet"
            ),
            to_tc,
        ));
    }
    Ok(findings)
}

fn of_hook(link: &Link, setup: Option<Setup>, direction: Direction) -> Result<Vec<Finding>> {
    let uses_tc = setup.is_none_or(|setup| setup.uses_tc(direction));
    let (hook, [subject, tcx_subject], limits) = direction.pick([
        ("ingress", ["tc ingress", "tcx ingress"], "--mode tc and --queue"),
        ("egress", ["tc egress", "tcx egress"], "out- limits"),
    ]);
    let mut findings = Vec::new();
    for other in program::on_tcx(&link.name, direction) {
        let text = format!(
            "the tcx program {} runs before any filter on {link}, and what it accepts or redirects escapes {limits}",
            program::title(&other)
        );
        let mend = match direction {
            Direction::In => {
                format!("shaper attach {link} --mode native or generic, with no --queue")
            }
            Direction::Out => {
                "have it return TCX_NEXT, or limit this traffic where it comes in".into()
            }
        };
        findings.push(Finding::caution(tcx_subject, text, mend).only_if(uses_tc));
    }

    let mut filters = Presence::on(link)?.filters;
    filters.retain(|filter| filter.direction == direction);
    let ours = filters.iter().position(|filter| filter.is_decider());
    for (place, filter) in filters.iter().enumerate().filter(|(_, filter)| !filter.is_ours()) {
        let text = format!("another's {} filter at priority {}", filter.kind, filter.priority);
        let see = format!("see tc filter show dev {link} {hook}");
        let is_first =
            ours.map_or(filter.priority == 1 && filter.kind != "bpf", |ours| place < ours);
        findings.push(if is_first {
            let text = format!("{text} runs first, and what it accepts escapes {limits}");
            let mend = format!("add it again with a higher pref; {see}");
            Finding::caution(subject, text, mend).only_if(uses_tc)
        } else if setup.is_some_and(|setup| setup.has_queue(direction)) {
            let text =
                text + " runs before the queue, and what it accepts or redirects does not wait";
            Finding::caution(
                subject,
                text,
                format!("have it continue, or leave out --queue; {see}"),
            )
        } else {
            Finding::good(subject, text + ", which gets the frames that shaper passes")
        });
    }
    Ok(findings)
}
