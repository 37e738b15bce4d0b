//! What would keep a client that got a SYN cookie from connecting.

use anyhow::Result;
use shaper_common::abi::Features;

use super::finding::Finding;
use super::machine::is_off;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, obstacle_to_answers};

const SUBJECT: &str = "SYN cookies";

/// What the machine and the device do to any cookie.
pub(super) fn obstacles(link: &Link, mode: Option<Mode>) -> Result<Vec<Finding>> {
    let (is_native, to_tc) =
        (mode == Some(Mode::Native), format!("shaper attach {link} --mode tc"));
    let all = [
        (
            is_off("ipv4/tcp_syncookies"),
            "the kernel's SYN cookies are turned off, so the forged SYNs that fit a total can fill a listener's queue".to_owned(),
            "sysctl net.ipv4.tcp_syncookies=1".to_owned(),
        ),
        (
            is_off("netfilter/nf_conntrack_tcp_loose"),
            "connection tracking never sees a SYN that got a cookie, and takes its ACK for invalid"
                .into(),
            "sysctl net.netfilter.nf_conntrack_tcp_loose=1".into(),
        ),
        (
            link.kind.as_deref() == Some("veth") && is_native,
            format!(
                "in native mode, SYN cookies and truncated answers reach the peer of {link} only if that has GRO or an XDP program"
            ),
            to_tc.clone(),
        ),
    ];
    let untagged = obstacle_to_answers(link, Features::ANSWERS)?.filter(|_| is_native);
    let found = all.into_iter().filter(|it| it.0).map(|(_, text, mend)| (text, mend));
    let found = found.chain(untagged.map(|text| (text, format!("run that, or {to_tc}"))));
    Ok(found.map(|(text, mend)| Finding::caution(SUBJECT, text, mend)).collect())
}

/// The kernel looks a socket up by the device that the program runs on.
pub(super) fn bound_above(attachment: &Attachment) -> Result<Option<Finding>> {
    let link = &attachment.link;
    if !attachment.current().rules.values().any(|it| it.pass_replies) {
        return Ok(None);
    }
    Ok(Link::all()?.into_iter().find(|upper| upper.is_on(link)).map(|upper| {
        let text = format!(
            "one that is bound to the device {upper} gets no pass-replies from {link}; if you have such, attach to {upper}"
        );
        Finding::note("sockets", text)
    }))
}
