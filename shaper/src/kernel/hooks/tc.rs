//! shaper's filters at tc ingress and egress, among other people's.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result, ensure};
use netlink_packet_core::{DefaultNla, Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirrorOption, TcActionOption, TcActionType, TcAttribute,
    TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcMirror, TcMirrorActionType, TcOption,
};

use shaper_common::abi::Direction;

use crate::kernel::sys::link::Link;
use crate::kernel::sys::netlink;

const CLSACT: TcHandle = TcHandle { major: 0xffff, minor: 0xfff1 };
/// By [`Direction`].
const HOOKS: [TcHandle; 2] =
    [TcHandle { major: 0xffff, minor: 0xfff2 }, TcHandle { major: 0xffff, minor: 0xfff3 }];
const OUR_HANDLE: TcHandle = TcHandle { major: 0, minor: 0x5348 };
const EVERY_PROTOCOL: u16 = (libc::ETH_P_ALL as u16).to_be();

/// The filters' names, by [`Direction`].
const DECIDERS: [&str; 2] = ["shaper", "shaper-out"];
const DIVERTERS: [&str; 2] = ["shaper-queue", "shaper-out-queue"];
/// Behind a decider's name, it records that the qdisc is shaper's to remove.
const WITH_QDISC: &str = "+clsact";
const STAMPER: &str = "shaper-stamp";

#[derive(Clone, Debug)]
pub struct Filter {
    pub direction: Direction,
    pub priority: u16,
    pub kind: String,
    pub name: String,
    pub program: Option<u32>,
    protocol: u16,
    handle: TcHandle,
}

impl Filter {
    pub fn is_decider(&self) -> bool {
        self.handle == OUR_HANDLE
            && self.name.trim_end_matches(WITH_QDISC) == self.direction.pick(DECIDERS)
    }

    pub fn is_diverter(&self) -> bool {
        self.handle == OUR_HANDLE && self.name == self.direction.pick(DIVERTERS)
    }

    fn owns_qdisc(&self) -> bool {
        self.is_decider() && self.name.ends_with(WITH_QDISC)
    }

    pub fn is_ours(&self) -> bool {
        self.is_decider() || self.is_diverter()
    }

    fn read(message: TcMessage, direction: Direction) -> Option<Self> {
        let (priority, protocol) = ((message.header.info >> 16) as u16, message.header.info as u16);
        let mut filter = Self {
            direction,
            priority,
            protocol,
            handle: message.header.handle,
            kind: String::new(),
            name: String::new(),
            program: None,
        };
        for attribute in message.attributes {
            match attribute {
                TcAttribute::Kind(kind) => filter.kind = kind,
                TcAttribute::Options(options) => {
                    options.into_iter().for_each(|option| match option {
                        TcOption::Bpf(TcFilterBpfOption::ProgName(name)) => filter.name = name,
                        TcOption::Bpf(TcFilterBpfOption::ProgId(id)) => filter.program = Some(id),
                        _ => {}
                    })
                }
                _ => {}
            }
        }
        // The kernel lists each priority once with no handle, and then its filters.
        (filter.handle != TcHandle::UNSPEC).then_some(filter)
    }
}

pub(crate) fn message(link: &Link, parent: TcHandle, kind: Option<&str>) -> TcMessage {
    let mut message = TcMessage::with_index(link.index as i32);
    message.header.parent = parent;
    message.attributes.extend(kind.map(|kind| TcAttribute::Kind(kind.to_owned())));
    message
}

/// The qdisc under `parent`. The kernel answers only a dump of those of every device.
pub(crate) fn qdisc(link: &Link, parent: TcHandle) -> Result<Option<TcMessage>> {
    let all = netlink::dump(Message::GetQueueDiscipline(TcMessage::default()))?.into_iter();
    let mut all = all.filter_map(|answer| {
        if let Message::NewQueueDiscipline(qdisc) = answer { Some(qdisc) } else { None }
    });
    Ok(all.find(|qdisc| qdisc.header.index == link.index as i32 && qdisc.header.parent == parent))
}

/// Whether the device has the older `ingress` qdisc in place of `clsact`. That has no egress hook,
/// and takes any filter for an ingress one.
pub fn has_only_ingress(link: &Link) -> Result<bool> {
    let kind = TcAttribute::Kind("ingress".into());
    Ok(qdisc(link, CLSACT)?.is_some_and(|qdisc| qdisc.attributes.contains(&kind)))
}

fn filters_at(link: &Link, direction: Direction) -> Result<Vec<Filter>> {
    let all = netlink::dump(Message::GetTrafficFilter(message(link, direction.pick(HOOKS), None)))?;
    let read = |answer| match answer {
        Message::NewTrafficFilter(filter) => Filter::read(filter, direction),
        _ => None,
    };
    Ok(all.into_iter().filter_map(read).collect())
}

/// The filters of both hooks, in the order in which they see a frame.
pub fn filters(link: &Link) -> Result<Vec<Filter>> {
    let (incoming, outgoing) =
        (filters_at(link, Direction::In)?, filters_at(link, Direction::Out)?);
    Ok(if outgoing.is_empty() || has_only_ingress(link)? {
        incoming
    } else {
        [incoming, outgoing].concat()
    })
}

fn our_filter(
    link: &Link,
    (direction, priority): (Direction, u16),
    options: Vec<TcFilterBpfOption>,
) -> TcMessage {
    let mut message = message(link, direction.pick(HOOKS), Some("bpf"));
    message.header.handle = OUR_HANDLE;
    message.header.info = u32::from(priority) << 16 | u32::from(EVERY_PROTOCOL);
    message.attributes.push(TcAttribute::Options(options.into_iter().map(TcOption::Bpf).collect()));
    message
}

fn running(program: BorrowedFd, name: &str) -> Vec<TcFilterBpfOption> {
    vec![
        TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
        TcFilterBpfOption::ProgName(name.to_owned()),
    ]
}

/// Adds or replaces the filter that decides, as far forward as it can go.
pub fn put_decider(link: &Link, direction: Direction, program: BorrowedFd) -> Result<()> {
    ensure!(
        direction == Direction::In || !has_only_ingress(link)?,
        "{link} has the qdisc `ingress`, which leaves no place for an out- limit: replace it with `tc qdisc del dev {link} ingress; tc qdisc add dev {link} clsact`, and add its filters again"
    );
    let mut filters = filters(link)?;
    let needs_qdisc = qdisc(link, CLSACT)?.is_none();
    let suffix =
        if needs_qdisc || filters.iter().any(Filter::owns_qdisc) { WITH_QDISC } else { "" };
    filters.retain(|filter| filter.direction == direction);
    // Filters share a priority only with their own kind, and there the newest comes first.
    let is_free = |priority: &u16| {
        filters.iter().all(|other| {
            other.priority != *priority || (other.kind == "bpf" && other.protocol == EVERY_PROTOCOL)
        })
    };
    let ours = filters.iter().find(|filter| filter.is_decider()).map(|filter| filter.priority);
    let priority =
        ours.or_else(|| (1..=u16::MAX).find(is_free)).context("no tc priority is free")?;
    let options = running(program, &format!("{}{suffix}", direction.pick(DECIDERS)));
    put_direct(link, (direction, priority), options, needs_qdisc)
}

/// Gives a queue's own device its one filter. That has another name than a decider, whose device
/// would count as attached.
pub fn put_stamper(ifb: &Link, program: BorrowedFd) -> Result<()> {
    put_direct(ifb, (Direction::Out, 1), running(program, STAMPER), qdisc(ifb, CLSACT)?.is_none())
}

fn put_direct(
    link: &Link,
    place: (Direction, u16),
    mut options: Vec<TcFilterBpfOption>,
    needs_qdisc: bool,
) -> Result<()> {
    options.push(TcFilterBpfOption::Flags(TcBpfFlags::DirectAction));
    let mut clsact = message(link, CLSACT, Some("clsact"));
    clsact.header.handle = TcHandle { major: CLSACT.major, minor: 0 };
    let mut requests = Vec::from_iter(
        needs_qdisc
            .then_some((Message::NewQueueDiscipline(clsact.clone()), NLM_F_CREATE | NLM_F_EXCL)),
    );
    requests.push((
        Message::NewTrafficFilter(our_filter(link, place, options)),
        NLM_F_CREATE | NLM_F_REPLACE,
    ));
    let added = netlink::request_all(requests);
    if added.is_err() && needs_qdisc {
        let _ = netlink::request(Message::DelQueueDiscipline(clsact), 0);
    }
    added.with_context(|| {
        format!("cannot add a tc filter to {link} (it needs the modules sch_ingress and cls_bpf)")
    })
}

/// Adds or replaces the last filter, which sends the frames for the queue to `ifb`.
///
/// It takes a mirred action: on Linux 6.1, `bpf_redirect` into an IFB device delivers nothing.
pub fn put_diverter(
    link: &Link,
    direction: Direction,
    program: BorrowedFd,
    ifb: &Link,
) -> Result<()> {
    const TCA_BPF_ACT: u16 = 1;
    let mut redirect = TcMirror::default();
    (redirect.generic.action, redirect.eaction, redirect.ifindex) =
        (TcActionType::Stolen, TcMirrorActionType::EgressRedir, ifb.index);
    let mut action = TcAction::default();
    action.attributes = vec![
        TcActionAttribute::Kind("mirred".into()),
        TcActionAttribute::Options(vec![TcActionOption::Mirror(TcActionMirrorOption::Parms(
            redirect,
        ))]),
    ];
    let mut actions = vec![0; action.buffer_len()];
    action.emit(&mut actions);

    let filters = filters_at(link, direction)?;
    let is_free = |priority: &u16| {
        filters.iter().all(|other| other.priority != *priority || other.is_diverter())
    };
    let ours = filters.iter().find(|filter| filter.is_diverter()).map(|filter| filter.priority);
    let priority =
        ours.or_else(|| (1..=u16::MAX).rfind(is_free)).context("no tc priority is free")?;
    let mut options = running(program, direction.pick(DIVERTERS));
    options.push(TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_ACT, actions)));
    let added = netlink::request(
        Message::NewTrafficFilter(our_filter(link, (direction, priority), options)),
        NLM_F_CREATE | NLM_F_REPLACE,
    );
    added.map(drop).with_context(|| {
        format!("cannot add a tc filter to {link} (a queue needs the module act_mirred)")
    })
}

/// Removes one of our filters. With the last goes the qdisc, if that is ours and nobody uses it.
pub fn remove(link: &Link, filter: &Filter) -> Result<()> {
    let is_last = filter.owns_qdisc() && filters(link)?.len() == 1;
    let request = match is_last {
        true => Message::DelQueueDiscipline(message(link, CLSACT, None)),
        false => Message::DelTrafficFilter(our_filter(
            link,
            (filter.direction, filter.priority),
            Vec::new(),
        )),
    };
    netlink::request(request, 0)
        .map(drop)
        .with_context(|| format!("cannot remove shaper's tc filter from {link}"))
}
