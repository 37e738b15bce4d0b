//! Which hook decides on an interface's incoming frames.

use anyhow::{Context, Result, bail};
use shaper_common::abi::{Features, Mode};

use super::bypass;
use super::hooks::members::Members;
use super::hooks::on_link::LinkHooks;
use super::store::program;
use super::sys::ethtool;
use super::sys::link::Link;
use crate::policy::Interfaces;

/// The mode that was asked for, if any.
#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub mode: Option<Mode>,
    /// Whether tc stands in where that cannot hold a limit. The service's refusal would leave none.
    pub gives_way: bool,
}

impl Wanted {
    pub(super) fn or(self, other: Option<Mode>) -> Self {
        Self { mode: self.mode.or(other), ..self }
    }
}

/// The modes to try, best first, and why XDP is not among them. It fails where none would hold a limit.
///
/// Generic mode is only for those who ask. It has to guess a merged frame's segments, and leaves the
/// device's own merging turned off.
pub(super) fn candidates(
    members: &Members,
    set: Option<&Interfaces>,
    wanted: Wanted,
    previous: Option<Mode>,
    features: Features,
) -> Result<(Vec<Mode>, Option<String>)> {
    let (links, mut choices) = (members.links(), Vec::new());
    for hooks in &members.all {
        // Whoever took shaper's program off its hook may have put their own there. A new member has a
        // say, unless the others' mode was asked for.
        let in_use = previous.filter(|&mode| match hooks.program_id() {
            Some(_) => hooks.has_hook(mode) || hooks.other_xdp.is_none(),
            None => mode != Mode::Native,
        });
        choices.push(candidates_on(hooks, wanted.or(in_use), &links, features)?);
    }
    let is_open =
        set.is_some_and(Interfaces::has_pattern) && links.iter().any(|it| it.kind.is_some());
    if is_open && wanted.or(previous).mode.is_none() {
        choices
            .push((vec![Mode::Tc], Some("every interface that may come later takes that".into())));
    }
    let best = choices.into_iter().max_by_key(|(modes, _)| (modes[0] == Mode::Tc, modes.len()));
    best.context("the interface is gone")
}

/// The same for one interface of a `set`.
pub(super) fn candidates_on(
    hooks: &LinkHooks,
    Wanted { mode: wanted, gives_way }: Wanted,
    set: &[Link],
    features: Features,
) -> Result<(Vec<Mode>, Option<String>)> {
    let link = &hooks.link;
    bypass::refuse(link, hooks.program_id().is_none(), set)?;
    let obstacle = match &hooks.other_xdp {
        Some(other) => Some(format!(
            "the XDP hook of {link} is held by another program, {}, which shaper never replaces",
            program::title(other)
        )),
        None if !link.has_ethernet_header => {
            Some(format!("{link} has no Ethernet header, which XDP needs"))
        }
        None if link.traits.has_offloads => Some(format!(
            "{link} is a TAP that takes merged frames, whose segments XDP cannot count"
        )),
        None if wanted.is_none_or(|it| it == Mode::Native) => obstacle_to_answers(link, features)?,
        None => None,
    };
    let in_use = hooks.xdp.as_ref().map(|(mode, _)| *mode);
    Ok(match (wanted, obstacle) {
        (Some(Mode::Tc), _) => (vec![Mode::Tc], None),
        (Some(_), Some(obstacle)) if wanted != in_use && !gives_way => {
            bail!("{obstacle}: use --mode tc")
        }
        (_, Some(obstacle)) => (vec![Mode::Tc], Some(obstacle)),
        (Some(mode), None) => (vec![mode], None),
        (None, None) => match drawback_of_native(link)? {
            Some(drawback) => (vec![Mode::Tc], Some(drawback)),
            None => (vec![Mode::Native, Mode::Tc], None),
        },
    })
}

/// Whether VLANs lie on the device, or on its bond or bridge, and it strips their tags.
fn hides_tags(link: &Link) -> Result<bool> {
    let features = ethtool::active_features(link).unwrap_or_default();
    let below = [Some(link.index), link.controller];
    let is_above = |it: &Link| {
        it.kind.as_deref() == Some("vlan") && it.parent.is_some() && below.contains(&it.parent)
    };
    Ok(features.iter().any(|it| it == "rx-vlan-hw-parse") && Link::all()?.iter().any(is_above))
}

/// Why native XDP could not answer frames as `features` ask.
pub fn obstacle_to_answers(link: &Link, features: Features) -> Result<Option<String>> {
    Ok((features.intersects(Features::ANSWERS) && hides_tags(link)?).then(|| {
        format!(
            "{link} hides VLAN tags from XDP until `ethtool -K {link} rxvlan off`, so SYN cookies and truncated answers would go out untagged"
        )
    }))
}

/// Why `auto` leaves native XDP alone on a device that may well take it.
pub fn drawback_of_native(link: &Link) -> Result<Option<String>> {
    let traits = link.traits;
    Ok(Some(match link.kind.as_deref() {
        Some("veth") => {
            format!("XDP on a veth makes the peer of {link} send each segment by itself")
        }
        Some("tun") if traits.has_offloads || traits.is_persistent => {
            format!("a guest can hand {link} merged frames, which only tc counts as their segments")
        }
        Some("bond") => {
            let members = link.members()?;
            let of_members =
                members.iter().flat_map(|it| drawback_of_native(it).transpose()).next();
            match of_members.transpose()? {
                None if members.is_empty() => {
                    format!(
                        "{link} has no members yet, and with XDP it would refuse those that lack it"
                    )
                }
                drawback => return Ok(drawback),
            }
        }
        None if !link.is_up => {
            format!("{link} is not set up yet, and with XDP its driver may refuse a larger MTU")
        }
        _ => return Ok(None),
    }))
}
