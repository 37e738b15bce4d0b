//! shaper's two filters at tc ingress, among other people's.

use std::os::fd::{AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use netlink_packet_core::{DefaultNla, Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_packet_route::tc::{
    TcAction, TcActionAttribute, TcActionMirrorOption, TcActionOption, TcActionType, TcAttribute,
    TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcMirror, TcMirrorActionType, TcOption,
};

use crate::kernel::sys::link::Link;
use crate::kernel::sys::netlink;

const CLSACT: TcHandle = TcHandle { major: 0xffff, minor: 0xfff1 };
const INGRESS: TcHandle = TcHandle { major: 0xffff, minor: 0xfff2 };
const EGRESS: TcHandle = TcHandle { major: 0xffff, minor: 0xfff3 };
const OUR_HANDLE: TcHandle = TcHandle { major: 0, minor: 0x5348 };
const EVERY_PROTOCOL: u16 = (libc::ETH_P_ALL as u16).to_be();

/// The deciding filter's name also records that the qdisc is shaper's to remove.
const DECIDER: &str = "shaper";
const DECIDER_WITH_QDISC: &str = "shaper+clsact";
const DIVERTER: &str = "shaper-queue";

#[derive(Clone, Debug)]
pub struct Filter {
    pub priority: u16,
    pub kind: String,
    pub name: String,
    pub program: Option<u32>,
    protocol: u16,
    handle: TcHandle,
}

impl Filter {
    pub fn is_decider(&self) -> bool {
        self.handle == OUR_HANDLE && [DECIDER, DECIDER_WITH_QDISC].contains(&&*self.name)
    }

    pub fn is_diverter(&self) -> bool {
        self.handle == OUR_HANDLE && self.name == DIVERTER
    }

    pub fn is_ours(&self) -> bool {
        self.is_decider() || self.is_diverter()
    }

    fn read(message: TcMessage) -> Option<Self> {
        let (priority, protocol) = ((message.header.info >> 16) as u16, message.header.info as u16);
        let mut filter = Self {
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

fn filters_under(link: &Link, parent: TcHandle) -> Result<Vec<Filter>> {
    let all = netlink::dump(Message::GetTrafficFilter(message(link, parent, None)))?.into_iter();
    Ok(all
        .filter_map(|answer| {
            if let Message::NewTrafficFilter(filter) = answer { Filter::read(filter) } else { None }
        })
        .collect())
}

/// The ingress filters, in the order in which they see a frame.
pub fn filters(link: &Link) -> Result<Vec<Filter>> {
    filters_under(link, INGRESS)
}

fn our_filter(link: &Link, priority: u16, options: Vec<TcFilterBpfOption>) -> TcMessage {
    let mut message = message(link, INGRESS, Some("bpf"));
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
pub fn put_decider(link: &Link, program: BorrowedFd) -> Result<()> {
    let filters = filters(link)?;
    let needs_qdisc = qdisc(link, CLSACT)?.is_none();
    // Filters share a priority only with their own kind, and there the newest comes first.
    let is_free = |priority: &u16| {
        filters.iter().all(|other| {
            other.priority != *priority || (other.kind == "bpf" && other.protocol == EVERY_PROTOCOL)
        })
    };
    let (priority, name) = match filters.iter().find(|filter| filter.is_decider()) {
        Some(ours) => (ours.priority, &*ours.name),
        None => (
            (1..=u16::MAX).find(is_free).context("no tc priority is free")?,
            if needs_qdisc { DECIDER_WITH_QDISC } else { DECIDER },
        ),
    };
    let mut options = running(program, name);
    options.push(TcFilterBpfOption::Flags(TcBpfFlags::DirectAction));
    let mut clsact = message(link, CLSACT, Some("clsact"));
    clsact.header.handle = TcHandle { major: CLSACT.major, minor: 0 };
    let mut requests = Vec::from_iter(
        needs_qdisc
            .then_some((Message::NewQueueDiscipline(clsact.clone()), NLM_F_CREATE | NLM_F_EXCL)),
    );
    requests.push((
        Message::NewTrafficFilter(our_filter(link, priority, options)),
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
pub fn put_diverter(link: &Link, program: BorrowedFd, ifb: &Link) -> Result<()> {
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

    let filters = filters(link)?;
    let is_free = |priority: &u16| {
        filters.iter().all(|other| other.priority != *priority || other.is_diverter())
    };
    let ours = filters.iter().find(|filter| filter.is_diverter()).map(|filter| filter.priority);
    let priority =
        ours.or_else(|| (1..=u16::MAX).rfind(is_free)).context("no tc priority is free")?;
    let mut options = running(program, DIVERTER);
    options.push(TcFilterBpfOption::Other(DefaultNla::new(TCA_BPF_ACT, actions)));
    let added = netlink::request(
        Message::NewTrafficFilter(our_filter(link, priority, options)),
        NLM_F_CREATE | NLM_F_REPLACE,
    );
    added.map(drop).with_context(|| {
        format!("cannot add a tc filter to {link} (a queue needs the module act_mirred)")
    })
}

/// Removes one of our filters. With the last goes the qdisc, if that is ours and nobody uses it.
pub fn remove(link: &Link, filter: &Filter) -> Result<()> {
    let is_last = filter.name == DECIDER_WITH_QDISC
        && filters(link)?.len() == 1
        && filters_under(link, EGRESS)?.is_empty();
    let request = match is_last {
        true => Message::DelQueueDiscipline(message(link, CLSACT, None)),
        false => Message::DelTrafficFilter(our_filter(link, filter.priority, Vec::new())),
    };
    netlink::request(request, 0)
        .map(drop)
        .with_context(|| format!("cannot remove shaper's tc filter from {link}"))
}
