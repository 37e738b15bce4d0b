//! An interface's driver, settings and hooks.

use anyhow::Result;

use super::finding::Finding;
use super::gaps::{self, Setup};
use crate::kernel::link::Link;
use crate::kernel::{Attachment, LinkHooks, Mode, drawback_of_native, ethtool, privilege, program};

/// Drivers with native XDP in Linux 6.1. The only sure test is to attach, which resets many NICs.
const NATIVE_DRIVERS: [&str; 32] = [
    "atlantic",
    "bnxt_en",
    "bonding",
    "cpsw",
    "ena",
    "fec",
    "fsl_dpa",
    "fsl_dpaa2_eth",
    "fsl_enetc",
    "funeth",
    "gve",
    "hv_netvsc",
    "i40e",
    "ice",
    "igb",
    "igc",
    "ixgbe",
    "ixgbevf",
    "mana",
    "mlx4_en",
    "mlx5_core",
    "mvneta",
    "mvpp2",
    "nfp",
    "nicvf",
    "qede",
    "sfc",
    "st_gmac",
    "tun",
    "veth",
    "vif",
    "virtio_net",
];

/// What fits in one page with XDP's headroom. Beyond it, the driver must support several buffers.
const SINGLE_BUFFER_MTU: u32 = 3498;

/// `set` has the interfaces that are to be attached with it.
pub fn interface(link: &Link, set: &[Link]) -> Result<Vec<Finding>> {
    let driver =
        ethtool::driver(link).or_else(|| link.kind.clone()).unwrap_or_else(|| "unknown".into());
    let mut findings = vec![driver_finding(link, &driver)?, mtu(link), queues(link, &driver)];
    findings.extend(offloads(link));
    if !link.is_up {
        findings.push(Finding::caution(
            "state",
            "down, so it receives nothing",
            format!("ip link set dev {link} up"),
        ));
    }
    findings.extend(bond(link));
    let is_root = privilege::missing()?.is_empty();
    findings.extend(if is_root { hooks(link, set)? } else { gaps::of_device(link, set, None)? });
    Ok(findings)
}

fn driver_finding(link: &Link, driver: &str) -> Result<Finding> {
    let text = if !link.has_ethernet_header {
        format!("{driver}, with no Ethernet header, so shaper runs in tc mode")
    } else if NATIVE_DRIVERS.contains(&driver) {
        let drawback = drawback_of_native(link)?;
        let choice = drawback.map(|it| format!("; auto takes tc mode, because {it}"));
        format!("{driver}, which has native XDP{}", choice.unwrap_or_default())
    } else if link.is_stacked() {
        format!("{driver}, with no native XDP, so shaper runs in tc mode")
    } else {
        return Ok(Finding::caution(
            "driver",
            format!(
                "{driver} is not known to have native XDP; without it shaper runs in the slower tc mode"
            ),
            format!("shaper attach {link} tries native mode, and falls back by itself"),
        ));
    };
    Ok(Finding::good("driver", text))
}

fn mtu(link: &Link) -> Finding {
    if link.mtu <= SINGLE_BUFFER_MTU {
        return Finding::good("MTU", link.mtu.to_string());
    }
    let text = format!("{}: drivers without multi-buffer XDP refuse native mode", link.mtu);
    Finding::caution("MTU", text, format!("if this one does, ip link set dev {link} mtu 1500"))
}

fn queues(link: &Link, driver: &str) -> Finding {
    let Some(channels) = ethtool::channels(link).filter(|channels| channels.combined > 0) else {
        return Finding::good(
            "queues",
            format!("{} to receive, {} to send", link.queues[0], link.queues[1]),
        );
    };
    let text = format!("{} of {} channels in use", channels.combined, channels.max_combined);
    if ["ena", "gve"].contains(&driver) && channels.combined * 2 > channels.max_combined {
        let mend = format!("ethtool -L {link} combined {}", (channels.max_combined / 2).max(1));
        return Finding::caution(
            "queues",
            format!("{text}, and {driver} needs half of them free for native XDP"),
            mend,
        );
    }
    Finding::good("queues", text)
}

fn offloads(link: &Link) -> Vec<Finding> {
    let merging = [("rx-lro", "lro"), ("rx-gro-hw", "rx-gro-hw")];
    let on = ethtool::active_features(link).unwrap_or_default();
    let found = merging.iter().filter(|(feature, _)| on.iter().any(|name| name == feature)).map(|(_, flag)| {
        let text = format!("{flag} merges frames before XDP sees them, and many drivers refuse native mode with it");
        Finding::caution("offloads", text, format!("ethtool -K {link} {flag} off"))
    });
    let found: Vec<_> = found.collect();
    if found.is_empty() { vec![Finding::good("offloads", "none in the way")] } else { found }
}

fn bond(link: &Link) -> Option<Finding> {
    let text = "native XDP needs it in every member, and the mode balance-rr, active-backup, balance-xor or 802.3ad";
    let mend = format!("shaper attach {link} tries native mode, and falls back to tc by itself");
    (link.kind.as_deref() == Some("bond")).then(|| Finding::caution("bond", text, mend))
}

fn hooks(link: &Link, set: &[Link]) -> Result<Vec<Finding>> {
    let hooks = LinkHooks::on(link)?;
    let mut findings = vec![match (&hooks.other_xdp, link.xdp) {
        (Some(other), Some((mode, _))) => {
            let text =
                format!("held by {}, so shaper runs in the slower tc mode", program::title(other));
            let hook = if mode == Mode::Native { "xdp" } else { "xdpgeneric" };
            Finding::caution(
                "XDP hook",
                text,
                format!("if that program is not needed, ip link set dev {link} {hook} off"),
            )
        }
        _ => Finding::good("XDP hook", if hooks.xdp.is_some() { "shaper's" } else { "free" }),
    }];
    let attachment = Attachment::find(link);
    let setup = attachment.as_ref().ok().and_then(Option::as_ref).map(Setup::of);
    let members = attachment.iter().flatten().map(Attachment::members).next().transpose()?;
    findings.extend(gaps::gaps(
        link,
        &members.map_or_else(|| set.to_vec(), |it| it.links()),
        setup,
    )?);
    if let Ok(Some(attachment)) = &attachment {
        findings.extend(super::cookies::bound_above(attachment)?);
    }
    findings.extend(attachment.iter().flatten().filter_map(super::fleet::finding));
    let on_moving = setup.and_then(|setup| gaps::on_moving(link, setup));
    findings.extend(on_moving.map(|text| Finding::note("namespace", text)));
    let again = format!("shaper attach {link}");
    findings.extend(match attachment {
        Ok(Some(attachment)) if attachment.lacks_hook()? => {
            Some(Finding::fatal("shaper", "its program was removed, so nothing is limited", again))
        }
        Ok(Some(attachment)) if attachment.lacks_filters()? => {
            Some(Finding::fatal("shaper", "one of its tc filters, or its queue, is missing", again))
        }
        Ok(attachment) => attachment.map(|attachment| {
            Finding::good(
                "shaper",
                format!("attached, in {} mode", attachment.store.mode().map_or("no", Mode::name)),
            )
        }),
        Err(error) => Some(Finding::caution("shaper", format!("{error:#}"), again)),
    });
    Ok(findings)
}
