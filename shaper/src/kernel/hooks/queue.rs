//! Where delayed frames wait: a veth with a lane for each CPU and direction, whose fq lets each go at its
//! departure time. Its peer, the exit, hands them back to the interface's hook.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use netlink_packet_core::{DefaultNla, NLM_F_CREATE, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcOption};
use shaper_common::abi::Direction;
use shaper_common::detour::{LAST_INTERFACE, exit_of, interface_of, queue_of};
use shaper_common::packet::FULL_FRAME_LENGTH;

use super::clsact;
use crate::kernel::store::waits::LONGEST_WAIT;
use crate::kernel::sys::link::Link;
use crate::kernel::sys::{netlink, steering, veth};
use crate::report::QueueReport;

/// The frames that may wait in one direction, which bounds the memory that a flood can tie up. Each lane has
/// its part of them, but room for one source's long queue.
const MOST_WAITING: u32 = 100_000;
const LEAST_IN_LANE: u32 = 25_000;
const MOST_LANES: u32 = 16;

/// Frames that are due within this share one interrupt of the timer, which costs more than their decisions.
const RELEASED_TOGETHER: Duration = Duration::from_micros(250);

/// How long frames that are still waiting get to leave, before their queue is removed.
const DRAIN: Duration = Duration::from_secs(2);

const PREFIX: &str = "shaper";

const WITHOUT_QUEUE: &str =
    "leave out --queue, and `queue` in the policy and its tables, so that the excess is dropped";

fn name_for(link: &Link) -> String {
    format!("{PREFIX}{}", link.index)
}

/// The index of the interface whose queue this device is.
fn owner(device: &Link) -> Option<u32> {
    let number = device.name.strip_prefix(PREFIX)?;
    match device.kind.as_deref()? {
        "veth" => Some(interface_of(device.index)).filter(|&it| queue_of(it) == device.index),
        "ifb" => number.parse().ok().filter(|index| (1..=i32::MAX as u32).contains(index)),
        _ => None,
    }
}

/// Whether shaper has made this device, or is making it.
pub fn is_part_of_one(device: &Link) -> bool {
    let interface = interface_of(device.index);
    [queue_of(interface), exit_of(interface)].contains(&device.index)
}

pub fn find(link: &Link) -> Result<Option<Link>> {
    Ok(Link::with_index(queue_of(link.index))?.filter(|it| owner(it) == Some(link.index)))
}

/// The IFB device in which another release has its frames wait.
fn find_ifb(link: &Link) -> Result<Option<Link>> {
    Ok(Link::find(&name_for(link))?.filter(|it| it.kind.as_deref() == Some("ifb")))
}

/// The queue's two devices, each with the hook of its filter.
fn ends(link: &Link) -> Result<Option<[(Link, Direction); 2]>> {
    let both = find(link)?.zip(Link::with_index(exit_of(link.index))?);
    Ok(both.map(|(queue, exit)| [(queue, Direction::Out), (exit, Direction::In)]))
}

pub fn is_whole(link: &Link) -> Result<bool> {
    let Some(ends) = ends(link)? else { return Ok(false) };
    for (end, hook) in &ends {
        if !end.is_up || clsact::filters(end, *hook)?.is_empty() {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Makes the interface's queue, or finishes making it.
pub fn provide(link: &Link, stamper: BorrowedFd) -> Result<Link> {
    ensure!(
        !link.traits.needs_metadata,
        "the frames of {link} cannot wait in a queue, which would lose the route, key or link header that they need: attach to the device beneath it, or {WITHOUT_QUEUE}"
    );
    ensure!(
        link.index <= LAST_INTERFACE,
        "{link} has an index over {LAST_INTERFACE}, and so can have no queue: make it with a lower one, or {WITHOUT_QUEUE}"
    );
    let name = name_for(link);
    let module = |module| {
        format!(
            "a queue needs the kernel module {module}: load it with modprobe, or {WITHOUT_QUEUE}"
        )
    };
    if find(link)?.is_none() {
        // It gets its own name once it is known to work, since an IFB device may have that till then.
        let (queue, exit) = (format!("{name}q"), format!("{name}x"));
        veth::create([(queue_of(link.index), &queue), (exit_of(link.index), &exit)], 2 * lanes())
            .with_context(|| module("veth"))?;
    }
    let ends = ends(link)?.with_context(|| format!("the queue of {link} is gone: try again"))?;
    let [(queue, _), (exit, _)] = &ends;
    let is_bare = report(queue)?.is_none();
    if is_bare {
        let mut root = clsact::message(queue, TcHandle::ROOT, Some("mq"));
        root.header.handle = TcHandle { major: 1, minor: 0 };
        netlink::request(Message::NewQueueDiscipline(root), NLM_F_CREATE | NLM_F_REPLACE)?;
    }
    // The device comes up last, so one that is down may lack some.
    for lane in (1..=2 * lanes() as u16).filter(|_| is_bare || !queue.is_up) {
        add_fq(queue, TcHandle { major: 1, minor: lane }).with_context(|| module("sch_fq"))?;
    }
    ends.iter().try_for_each(|(end, hook)| clsact::put_stamper(end, *hook, stamper))?;
    if queue.name != name {
        remove_ifb(link)?;
        queue.rename(&name).with_context(|| {
            format!(
                "cannot name the queue of {link}: rename the device {name}, which is in its way"
            )
        })?;
    }
    // Any CPU may take a frame out of fq, and one that is busy would be overtaken by the next.
    if let Err(error) = steering::by_hash(exit) {
        log::warn!(
            "frames that leave the queue of {link} close together may change places, since {exit} cannot be given RPS ({error:#}): let shaper mount sysfs"
        );
    }
    ends.iter().rev().try_for_each(|(end, _)| veth::bring_up_silent(end))?;
    queue.reread()
}

/// In each direction.
fn lanes() -> u32 {
    (aya::util::nr_cpus().unwrap_or(1) as u32).min(MOST_LANES)
}

fn add_fq(queue: &Link, parent: TcHandle) -> Result<()> {
    const TCA_FQ_PLIMIT: u16 = 1;
    const TCA_FQ_FLOW_PLIMIT: u16 = 2;
    const TCA_FQ_QUANTUM: u16 = 3;
    const TCA_FQ_INITIAL_QUANTUM: u16 = 4;
    const TCA_FQ_ORPHAN_MASK: u16 = 10;
    const TCA_FQ_TIMER_SLACK: u16 = 13;
    const TCA_FQ_HORIZON: u16 = 14;
    let most = (MOST_WAITING / lanes()).max(LEAST_IN_LANE);
    let options = [
        (TCA_FQ_PLIMIT, most),
        (TCA_FQ_FLOW_PLIMIT, most),
        // The defaults for Ethernet. Those for this device's MTU would give a source far longer turns.
        (TCA_FQ_QUANTUM, 2 * FULL_FRAME_LENGTH),
        (TCA_FQ_INITIAL_QUANTUM, 10 * FULL_FRAME_LENGTH),
        // Every bit of the hash tells sources apart, in place of the default's ten.
        (TCA_FQ_ORPHAN_MASK, i32::MAX as u32),
        (TCA_FQ_TIMER_SLACK, RELEASED_TOGETHER.as_nanos() as u32),
        (TCA_FQ_HORIZON, (LONGEST_WAIT + Duration::from_mins(5)).as_micros() as u32),
    ];
    let mut message = clsact::message(queue, parent, Some("fq"));
    let options = options
        .map(|(kind, value)| TcOption::Other(DefaultNla::new(kind, value.to_ne_bytes().into())));
    message.attributes.push(TcAttribute::Options(options.into()));
    netlink::request(Message::NewQueueDiscipline(message), NLM_F_CREATE | NLM_F_REPLACE).map(drop)
}

/// What the device's lanes have counted, if it has ours. That of the system's default has no handle.
pub fn report(queue: &Link) -> Result<Option<QueueReport>> {
    let is_ours =
        |qdisc: &netlink_packet_route::tc::TcMessage| qdisc.header.handle != TcHandle::UNSPEC;
    let attributes = clsact::qdisc(queue, TcHandle::ROOT)?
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

/// Removes the interface's queue. Its diverters must be gone first, or it would never drain.
pub fn remove(link: &Link) -> Result<()> {
    remove_ifb(link)?;
    find(link)?.map_or(Ok(()), |queue| drain_and_delete(link, &queue))
}

/// Its filters go first, since they would drop what they cannot deliver.
fn remove_ifb(link: &Link) -> Result<()> {
    let Some(ifb) = find_ifb(link)? else { return Ok(()) };
    for direction in Direction::BOTH {
        let filters = clsact::filters(link, direction)?;
        filters.iter().filter(|it| it.is_diverter()).try_for_each(|it| clsact::remove(link, it))?;
    }
    drain_and_delete(link, &ifb)
}

fn drain_and_delete(link: &Link, queue: &Link) -> Result<()> {
    const STEP: Duration = Duration::from_millis(20);
    let waiting = || anyhow::Ok(report(queue)?.map_or(0, |report| report.waiting));
    for _ in 0..DRAIN.as_millis() / STEP.as_millis() {
        if waiting()? == 0 {
            break;
        }
        std::thread::sleep(STEP);
    }
    if let lost @ 1.. = waiting()? {
        log::warn!("{lost} frames were still waiting in the queue of {link}, and went with it");
    }
    queue.delete()
}

/// Removes the queues of interfaces that were deleted. No command depends on that, or fails for it.
pub fn remove_orphans() {
    let remove = || {
        for device in Link::all()? {
            // The interface is asked for by itself, since it may be newer than the list.
            if let Some(index @ 1..) = owner(&device)
                && Link::with_index(index)?.is_none()
            {
                // Another command may have got there first.
                let _ = device.delete();
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = remove() {
        log::warn!("cannot look for the queues of deleted interfaces: {error:#}");
    }
}
