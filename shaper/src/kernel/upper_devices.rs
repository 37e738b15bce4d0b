//! Changes a device's XDP hook while a device on top of it, such as its bond, has a program too.
//!
//! The kernel refuses that, even to take a program off. So shaper's program on the upper device
//! steps aside to tc for a moment, and no frame goes undecided.

use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};

use super::attachment::Attachment;
use super::hooks::on_link::LinkHooks;
use super::placement;
use super::store::program;
use super::sys::link::Link;
use super::sys::netlink::Refusal;
use shaper_common::abi::Mode;

/// Runs `job`, and again with the upper devices' hooks free if the kernel refuses it for their sake.
pub(super) fn despite_upper_devices(
    links: &[Link],
    mut job: impl FnMut() -> Result<()>,
) -> Result<()> {
    let error = match job() {
        Err(error) if Refusal::is(&error, libc::EEXIST) => error,
        result => return result,
    };
    let all = Link::all()?;
    // A first attachment can take another hook, and leave those devices alone.
    let held =
        all.iter().filter(|it| it.xdp.is_some() && links.iter().any(|link| link.index == it.index));
    let is_above = |upper: &Link, link: &Link| upper.xdp.is_some() && upper.is_on(link);
    let Some(link) = held.clone().find(|link| all.iter().any(|upper| is_above(upper, link))) else {
        return Err(error);
    };
    let upper_devices = all.iter().filter(|upper| held.clone().any(|link| is_above(upper, link)));
    without_programs(link, &Vec::from_iter(upper_devices.cloned()), &mut job)
}

/// Locks are taken from a lower device to an upper one, so two commands never wait for each other.
fn without_programs(
    link: &Link,
    upper_devices: &[Link],
    job: &mut dyn FnMut() -> Result<()>,
) -> Result<()> {
    let Some((upper, others)) = upper_devices.split_first() else { return job() };
    let attachment = Attachment::lock_link(upper)?;
    let hooks = LinkHooks::on(upper)?;
    if let (Some(other), Some((mode, _))) = (&hooks.other_xdp, hooks.link.xdp) {
        bail!(
            "the kernel keeps the XDP hook of {link} as it is while {upper} has the program {}: take that off first, with `ip link set dev {upper} {} off`",
            program::title(other),
            if mode == Mode::Native { "xdp" } else { "xdpgeneric" }
        );
    }
    let (Some(mut attachment), Some((mode, ours))) = (attachment, hooks.xdp) else {
        return without_programs(link, others, job);
    };
    let members = attachment.members()?;
    let (ours, store) = (ours.fd()?, &mut attachment.store);
    let mut programs = store.loaded().programs_with(store.features())?;
    members.each(|it| placement::put(it, &mut programs, Mode::Tc))?;
    store.move_to(Mode::Tc);
    let lifted = upper.swap_xdp(mode, Some(ours.as_fd()), None);
    let was_lifted = lifted.is_ok();
    let result = lifted
        .with_context(|| format!("cannot move the program of {upper} aside"))
        .and_then(|()| without_programs(link, others, job));
    match if was_lifted { upper.swap_xdp(mode, None, Some(ours.as_fd())) } else { Ok(()) } {
        Ok(()) => store.move_to(mode),
        Err(error) => {
            log::warn!("{upper} stays in tc mode, since it refused {mode} XDP: {error:#}")
        }
    }
    attachment.tidy_after_change(false);
    result
}
