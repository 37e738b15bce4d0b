//! What would keep a client that got a SYN cookie from connecting.

use anyhow::Result;

use super::finding::Finding;
use super::machine::is_off;
use crate::kernel::link::Link;
use crate::kernel::{Attachment, Mode, hides_tags};

const SUBJECT: &str = "SYN cookies";

/// What the machine and the device do to any cookie.
pub(super) fn obstacles(link: &Link, mode: Option<Mode>) -> Result<Vec<Finding>> {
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
            link.kind.as_deref() == Some("veth") && mode == Some(Mode::Native),
            format!(
                "in native mode, SYN cookies and truncated answers reach the peer of {link} only if that has GRO or an XDP program"
            ),
            format!("shaper attach {link} --mode tc"),
        ),
        (
            mode == Some(Mode::Native) && hides_tags(link)?,
            format!(
                "{link} takes VLAN tags off before XDP sees them, so SYN cookies and truncated answers go out untagged"
            ),
            format!("ethtool -K {link} rxvlan off, or shaper attach {link} --mode tc"),
        ),
    ];
    let found = all.into_iter().filter(|it| it.0);
    Ok(found.map(|(_, text, mend)| Finding::caution(SUBJECT, text, mend)).collect())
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
