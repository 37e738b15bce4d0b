//! Where shaper on an interface does less than its user expects. `doctor` lists these, and the
//! commands that bring one about warn of it.

use anyhow::Result;

use super::finding::{Finding, Grade};
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, Presence, nftables, program};

/// How an interface is attached.
#[derive(Clone, Copy)]
pub struct Setup {
    mode: Option<Mode>,
    has_queue: bool,
}

impl Setup {
    pub fn of(attachment: &Attachment) -> Self {
        Self { mode: attachment.store.mode(), has_queue: attachment.store.needs_queue() }
    }

    fn uses_tc(self) -> bool {
        self.mode == Some(Mode::Tc) || self.has_queue
    }
}

/// The warnings for an attachment, but for those that held `before` a change to it.
///
/// They follow a change that is in force, so a failure to look is only one more warning.
pub fn new_gaps(attachment: &Attachment, before: Option<Setup>) -> Vec<String> {
    let (link, now) = (&attachment.link, Setup::of(attachment));
    if before.is_some_and(|before| before.has_queue || !now.has_queue) {
        return Vec::new();
    }
    let warnings = |setup| -> Result<Vec<_>> {
        let found = gaps(link, Some(setup))?.into_iter().filter(|gap| gap.grade != Grade::Good);
        Ok(found
            .map(|gap| format!("{}; mend: {}", gap.text, gap.mend.unwrap_or_default()))
            .collect())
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
    let lost = if setup.mode == Some(Mode::Tc) { "its limits" } else { "its rules with a queue" };
    setup.uses_tc().then(|| {
        format!("moving {link} to another network namespace ends {lost}: attach it again there")
    })
}

/// With no `setup`, all that attaching could bring about.
pub(super) fn gaps(link: &Link, setup: Option<Setup>) -> Result<Vec<Finding>> {
    let mut findings = of_device(link, setup)?;
    findings.extend(of_hooks(link, setup)?);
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

fn of_hooks(link: &Link, setup: Option<Setup>) -> Result<Vec<Finding>> {
    let (uses_tc, has_queue) =
        setup.map_or((true, true), |setup| (setup.uses_tc(), setup.has_queue));
    let mut findings = Vec::new();
    for other in program::on_tcx(&link.name) {
        let text = format!(
            "the tcx program {} runs before any filter on {link}, and what it accepts or redirects escapes --mode tc and --queue",
            program::title(&other)
        );
        let mend = format!("shaper attach {link} --mode native or generic, with no --queue");
        findings.push(Finding::caution("tcx ingress", text, mend).only_if(uses_tc));
    }
    let filters = Presence::on(link)?.filters;
    let ours = filters.iter().position(|filter| filter.is_decider());
    for (place, filter) in filters.iter().enumerate().filter(|(_, filter)| !filter.is_ours()) {
        let text = format!("another's {} filter at priority {}", filter.kind, filter.priority);
        let see = format!("see tc filter show dev {link} ingress");
        let is_first =
            ours.map_or(filter.priority == 1 && filter.kind != "bpf", |ours| place < ours);
        findings.push(if is_first {
            let text = text + " runs first, and what it accepts escapes --mode tc and --queue";
            let mend = format!("add it again with a higher pref; {see}");
            Finding::caution("tc ingress", text, mend).only_if(uses_tc)
        } else if setup.is_some_and(|setup| setup.has_queue) {
            let text =
                text + " runs before the queue, and what it accepts or redirects does not wait";
            Finding::caution(
                "tc ingress",
                text,
                format!("have it continue, or leave out --queue; {see}"),
            )
        } else {
            Finding::good("tc ingress", text + ", which gets the frames that shaper passes")
        });
    }
    // The kernel takes a frame back from an IFB device at a point after both tc and this hook.
    for chain in nftables::ingress_chains(link)? {
        let text = format!(
            "frames that go through a --queue on {link} skip the nftables ingress chain {chain}"
        );
        let mend = "move its rules to a prerouting chain, or leave out --queue";
        findings.push(Finding::caution("nftables", text, mend).only_if(has_queue));
    }
    Ok(findings)
}
