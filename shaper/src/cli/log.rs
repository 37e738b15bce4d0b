use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use ipnet::IpNet;
use shaper_common::abi::{Direction, Events, Notice};

use crate::console::Interrupt;
use crate::kernel::Attachment;
use crate::kernel::listen::{Listener, Notices};
use crate::policy::prefix::{Shown, from_words};
use crate::report::source_name;
use crate::report::watch::{News, Watch};

const LOOKS_APART: Duration = Duration::from_millis(500);

pub fn run(interface: &str) -> Result<()> {
    let interrupt = Interrupt::catch()?;
    let mut listener = Listener::<Notices>::start(Attachment::open(interface)?)?;
    log::info!("following the events on {}; Ctrl-C stops", listener.attachment.link);
    let (mut floods, mut due) = (Watch::sparing(), Instant::now());
    loop {
        if Instant::now() >= due {
            due = Instant::now() + LOOKS_APART;
            let Attachment { store, link, .. } = &listener.attachment;
            for news in store.inspect(|snapshot| floods.update(snapshot))? {
                let (lines, flood) = match news {
                    News::Began(flood) => (flood.as_rates(&link.to_string()), flood),
                    News::Ended(flood) => (flood.as_sums(None), flood),
                };
                lines.iter().try_for_each(|line| say(&format!("rule {}: {line}", flood.rule)))?;
            }
        }
        let Some(notices) = listener.poll(interrupt.has_come())? else { return Ok(()) };
        for notice in notices {
            notice.events.iter().try_for_each(|event| say(&sentence(&listener, &notice, event)))?;
        }
    }
}

fn say(sentence: &str) -> Result<()> {
    Ok(out!("{} {sentence}\n", humantime::format_rfc3339_seconds(SystemTime::now()))?)
}

fn sentence(listener: &Listener<Notices>, notice: &Notice, event: Events) -> String {
    let (name, policy) = (listener.rule_name(notice.rule), listener.attachment.current());
    let (rule, is_ipv6) = (policy.rules.get(name), notice.packet.is_ipv6());
    let address = from_words(notice.packet.source, is_ipv6);
    let length = policy.runtime.ids.rules.get(name).map(|identity| identity.prefix_length(is_ipv6));
    let prefix =
        length.and_then(|length| IpNet::new(address, length).ok()).unwrap_or(address.into());
    let source = Shown(source_name(rule, prefix.trunc()));
    let monitor =
        if rule.is_some_and(|rule| rule.monitor) { " (monitor: nothing is dropped)" } else { "" };
    let is_outgoing = notice.direction.get() == Direction::Out;
    let whose = match (is_outgoing, rule.is_some_and(|rule| rule.is_per_destination)) {
        (false, false) => "",
        (false, true) => "what comes in for ",
        (true, false) => "what goes out to ",
        (true, true) => "what goes out from ",
    };
    match (event, rule.and_then(|rule| rule.ban_for)) {
        (Events::TOTAL_REACHED, _) if is_outgoing => {
            format!("rule {name}: the out-total rate is reached{monitor}")
        }
        (Events::TOTAL_REACHED, _) => format!("rule {name}: the total rate is reached{monitor}"),
        (Events::BANNED, Some(length)) => {
            format!("rule {name}: {source} is banned for {length}{monitor}")
        }
        _ => format!("rule {name}: {whose}{source} is being limited{monitor}"),
    }
}
