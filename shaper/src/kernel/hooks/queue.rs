//! Where delayed frames wait: an IFB device whose qdisc, fq, lets each go at its departure time.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcOption};

use super::tc;
use crate::kernel::store::waits::LONGEST_WAIT;
use crate::kernel::sys::link::Link;
use crate::kernel::sys::netlink;
use crate::report::QueueReport;

/// The frames that may wait on one interface, which bounds the memory that a flood can tie up.
const MOST_WAITING: u32 = 100_000;

/// How long frames that are still waiting get to leave, before their queue is removed.
const DRAIN: Duration = Duration::from_secs(2);

const PREFIX: &str = "shaper";

const WITHOUT_QUEUE: &str =
    "or leave out --queue, and `queue` in the policy and its tables, so that the excess is dropped";

fn name_for(link: &Link) -> String {
    format!("{PREFIX}{}", link.index)
}

pub fn find(link: &Link) -> Result<Option<Link>> {
    Ok(Link::find(&name_for(link))?.filter(is_ifb))
}

fn is_ifb(link: &Link) -> bool {
    link.kind.as_deref() == Some("ifb")
}

pub fn is_whole(link: &Link) -> Result<bool> {
    let Some(ifb) = find(link)?.filter(|ifb| ifb.is_up) else { return Ok(false) };
    Ok(!tc::filters(&ifb)?.is_empty())
}

/// Makes the interface's queue, or finishes making it.
pub fn provide(link: &Link, stamper: BorrowedFd) -> Result<Link> {
    let ifb = match find(link)? {
        Some(ifb) => ifb,
        None => create_ifb(&name_for(link)).with_context(|| {
            format!("a queue needs the kernel module ifb: load it with modprobe, {WITHOUT_QUEUE}")
        })?,
    };
    if report(&ifb)?.is_none() {
        add_fq(&ifb).with_context(|| {
            format!(
                "a queue needs the kernel module sch_fq: load it with modprobe, {WITHOUT_QUEUE}"
            )
        })?;
    }
    tc::put_stamper(&ifb, stamper)?;
    ifb.bring_up()?;
    Ok(ifb)
}

/// Left to load by itself, the module would also make `ifb0` and `ifb1`.
fn create_ifb(name: &str) -> Result<Link> {
    if !Path::new("/sys/module/ifb").exists() {
        // If this cannot be done, the kernel loads the module, or says why not.
        let _ = Command::new("/sbin/modprobe")
            .args(["ifb", "numifbs=0"])
            .stderr(Stdio::null())
            .status();
    }
    Link::create_ifb(name)
}

fn add_fq(ifb: &Link) -> Result<()> {
    const TCA_FQ_PLIMIT: u16 = 1;
    const TCA_FQ_FLOW_PLIMIT: u16 = 2;
    const TCA_FQ_ORPHAN_MASK: u16 = 10;
    const TCA_FQ_HORIZON: u16 = 14;
    let options = [
        (TCA_FQ_PLIMIT, MOST_WAITING),
        (TCA_FQ_FLOW_PLIMIT, MOST_WAITING),
        // Every bit of the hash tells sources apart, in place of the default's ten.
        (TCA_FQ_ORPHAN_MASK, i32::MAX as u32),
        (TCA_FQ_HORIZON, (LONGEST_WAIT + Duration::from_mins(5)).as_micros() as u32),
    ];
    let mut message = tc::message(ifb, TcHandle::ROOT, Some("fq"));
    let options = options
        .map(|(kind, value)| TcOption::Other(DefaultNla::new(kind, value.to_ne_bytes().into())));
    message.attributes.push(TcAttribute::Options(options.into()));
    netlink::request(Message::NewQueueDiscipline(message), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

/// What the device's fq has counted, if it has ours. That of the system's default has no handle.
pub fn report(ifb: &Link) -> Result<Option<QueueReport>> {
    let is_ours =
        |qdisc: &netlink_packet_route::tc::TcMessage| qdisc.header.handle != TcHandle::UNSPEC;
    let attributes = tc::qdisc(ifb, TcHandle::ROOT)?
        .filter(is_ours)
        .map(|qdisc| qdisc.attributes)
        .unwrap_or_default();
    Ok(attributes.into_iter().find_map(|attribute| match attribute {
        TcAttribute::Stats(stats) => {
            Some(QueueReport { waiting: stats.qlen.into(), dropped: stats.drops.into() })
        }
        _ => None,
    }))
}

/// Removes the interface's queue. Its filter must be gone first: a missing device swallows frames.
pub fn remove(link: &Link) -> Result<()> {
    const STEP: Duration = Duration::from_millis(20);
    let Some(ifb) = find(link)? else { return Ok(()) };
    let waiting = || anyhow::Ok(report(&ifb)?.map_or(0, |report| report.waiting));
    for _ in 0..DRAIN.as_millis() / STEP.as_millis() {
        if waiting()? == 0 {
            break;
        }
        std::thread::sleep(STEP);
    }
    if let lost @ 1.. = waiting()? {
        log::warn!("{lost} frames were still waiting in the queue of {link}, and went with it");
    }
    ifb.delete()
}

/// Removes the queues of interfaces that were deleted. No command depends on that, or fails for it.
pub fn remove_orphans() {
    let remove = || {
        for ifb in Link::all()?.iter().filter(|link| is_ifb(link)) {
            let index = ifb.name.strip_prefix(PREFIX).and_then(|index| index.parse::<i32>().ok());
            // The interface is asked for by itself, since it may be newer than the list.
            if let Some(index @ 1..) = index
                && Link::with_index(index as u32)?.is_none()
            {
                // Another command may have got there first.
                let _ = ifb.delete();
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = remove() {
        log::warn!("cannot look for the queues of deleted interfaces: {error:#}");
    }
}
