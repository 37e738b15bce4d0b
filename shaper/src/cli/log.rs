use std::time::SystemTime;

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::verdict::event;

use crate::console::Interrupt;
use crate::kernel::Attachment;
use crate::kernel::listen::{Event, Events, Listener};
use crate::policy::prefix::Shown;
use crate::report::source_name;

pub fn run(interface: &str) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    let mut listener = Listener::<Events>::start(Attachment::open(interface)?)?;
    log::info!("following the events on {}; Ctrl-C stops", listener.attachment.link);
    while !interrupt.has_come() {
        for event in listener.poll()? {
            out!(
                "{} {}\n",
                humantime::format_rfc3339_seconds(SystemTime::now()),
                sentence(&listener, &event)
            )?;
        }
    }
    Ok(())
}

fn sentence(listener: &Listener<Events>, event: &Event) -> String {
    let name = listener.rule_name(event.rule);
    let rule = listener.attachment.current().rules.get(name);
    let length = rule.map(|rule| rule.prefix_lengths()[usize::from(event.address.is_ipv6())] as u8);
    let prefix = length
        .and_then(|length| IpNet::new(event.address, length).ok())
        .unwrap_or(event.address.into());
    let source = Shown(source_name(rule, prefix.trunc()));
    let monitor =
        if rule.is_some_and(|rule| rule.monitor) { " (monitor: nothing is dropped)" } else { "" };
    match (event.kind, rule.and_then(|rule| rule.ban_for)) {
        (event::TOTAL_REACHED, _) => format!("rule {name}: the total rate is reached{monitor}"),
        (event::BANNED, Some(length)) => {
            format!("rule {name}: {source} is banned for {length}{monitor}")
        }
        _ => format!("rule {name}: {source} is being limited{monitor}"),
    }
}
