//! Requests to the kernel over netlink, with its own words for a refusal.

use std::time::Duration;
use std::{fmt, io};

use anyhow::{Context, Result, bail};
use netlink_packet_core::{
    ErrorMessage, NLM_F_ACK, NLM_F_ACK_TLVS, NLM_F_DUMP, NLM_F_DUMP_INTR, NLM_F_REQUEST,
    NetlinkBuffer, NetlinkDeserializable, NetlinkMessage, NetlinkPayload, NetlinkSerializable,
    NlasIterator,
};
use netlink_packet_route::RouteNetlinkMessage as Message;
use netlink_sys::{Socket, protocols::NETLINK_ROUTE};

/// A request that the kernel turned down.
#[derive(Debug)]
pub struct Refusal {
    errno: i32,
    words: Option<String>,
}

impl Refusal {
    fn new(error: &ErrorMessage, flags: u16) -> Self {
        const REQUEST_HEADER: usize = 16;
        const NLMSGERR_ATTR_MSG: u16 = 1;
        let attributes = error
            .header
            .get(REQUEST_HEADER..)
            .filter(|_| flags & NLM_F_ACK_TLVS != 0)
            .unwrap_or_default();
        let words = NlasIterator::new(attributes)
            .map_while(Result::ok)
            .find(|attribute| attribute.kind() == NLMSGERR_ATTR_MSG);
        let words = words.map(|words| {
            String::from_utf8_lossy(words.value()).trim_end_matches(['\0', '.']).to_owned()
        });
        Self { errno: -error.raw_code(), words }
    }

    /// Whether `error` is a refusal with this `errno`.
    pub fn is(error: &anyhow::Error, errno: i32) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.errno == errno)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.words {
            Some(words) => f.write_str(words),
            None => io::Error::from_raw_os_error(self.errno).fmt(f),
        }
    }
}

impl std::error::Error for Refusal {}

pub fn request<M: NetlinkSerializable + NetlinkDeserializable>(
    message: M,
    flags: u16,
) -> Result<Vec<M>> {
    Ok(exchange(NETLINK_ROUTE, vec![(message, flags | NLM_F_ACK)])?.messages)
}

/// Sends requests in one system call, so that a signal cannot come between them.
pub fn request_all(messages: Vec<(Message, u16)>) -> Result<()> {
    let requests = messages.into_iter().map(|(message, flags)| (message, flags | NLM_F_ACK));
    exchange(NETLINK_ROUTE, requests.collect()).map(drop)
}

pub fn dump<M: NetlinkSerializable + NetlinkDeserializable + Clone>(message: M) -> Result<Vec<M>> {
    dump_from(NETLINK_ROUTE, || message.clone())
}

/// A dump comes in parts, and one that a change has come between may lack what was there all
/// along. The kernel marks it, and it is asked for again.
pub fn dump_from<M: NetlinkSerializable + NetlinkDeserializable>(
    protocol: isize,
    request: impl Fn() -> M,
) -> Result<Vec<M>> {
    for pause_ms in 0..64 {
        std::thread::sleep(Duration::from_millis(pause_ms));
        let answers = exchange(protocol, vec![(request(), NLM_F_DUMP)])?;
        if !answers.is_interrupted {
            return Ok(answers.messages);
        }
    }
    bail!("the network's configuration keeps changing while it is being read: try again")
}

/// Hears of devices that come, go or change.
pub struct LinkMonitor(Socket);

impl LinkMonitor {
    pub fn start() -> Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE).context("cannot open a netlink socket")?;
        socket.bind_auto()?;
        socket.add_membership(libc::RTNLGRP_LINK)?;
        socket.set_non_blocking(true)?;
        Ok(Self(socket))
    }

    /// Whether any has since the last call. An error says that there were too many to tell of.
    pub fn has_news(&self) -> bool {
        let is_news = |_: &usize| {
            let heard = self.0.recv(&mut &mut [0u8; 64][..], 0);
            !heard.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
        };
        (0..1000).take_while(is_news).count() > 0
    }
}

struct Answers<M> {
    messages: Vec<M>,
    is_interrupted: bool,
}

/// Each exchange has its own socket, which is in the network namespace of the calling thread.
fn exchange<M: NetlinkSerializable + NetlinkDeserializable>(
    protocol: isize,
    requests: Vec<(M, u16)>,
) -> Result<Answers<M>> {
    let socket = Socket::new(protocol).context("cannot open a netlink socket")?;
    socket.set_ext_ack(true)?;
    socket.set_cap_ack(true)?;
    let mut unanswered = requests.len();
    let mut bytes = Vec::new();
    for (request, flags) in requests {
        let mut message =
            NetlinkMessage::new(Default::default(), NetlinkPayload::InnerMessage(request));
        message.header.flags = NLM_F_REQUEST | flags;
        message.finalize();
        let start = bytes.len();
        bytes.resize(start + message.buffer_len().next_multiple_of(4), 0);
        message.serialize(&mut bytes[start..]);
    }
    socket.send(&bytes, 0)?;

    let mut answers = Answers { messages: Vec::new(), is_interrupted: false };
    while unanswered > 0 {
        let (bytes, _) = socket.recv_from_full()?;
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let length = NetlinkBuffer::new_checked(rest)?.length() as usize;
            let message = NetlinkMessage::<M>::deserialize(&rest[..length])
                .context("cannot read the kernel's answer")?;
            rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            answers.is_interrupted |= message.header.flags & NLM_F_DUMP_INTR != 0;
            match message.payload {
                NetlinkPayload::InnerMessage(answer) => answers.messages.push(answer),
                // A dump that fails half way ends like any other, but for this code.
                NetlinkPayload::Done(done) if done.code < 0 => {
                    return Err(Refusal { errno: -done.code, words: None }.into());
                }
                NetlinkPayload::Error(error) if error.code.is_some() => {
                    return Err(Refusal::new(&error, message.header.flags).into());
                }
                _ => unanswered -= 1,
            }
        }
    }
    Ok(answers)
}
