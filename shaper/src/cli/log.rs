use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;
use ipnet::IpNet;
use shaper_common::abi::{Direction, Events, Notice};

use super::flags::Interface;
use crate::console::Interrupt;
use crate::events::{Event, View, What, monitor_note, time_now};
use crate::kernel::Attachment;
use crate::kernel::link::Link;
use crate::kernel::listen::{Listener, Notices};
use crate::policy::Per;
use crate::policy::prefix::{Shown, from_words};
use crate::report::source_name;
use crate::report::watch::Watch;
use crate::serve::post::notice_of;

const LOOKS_APART: Duration = Duration::from_millis(500);

/// Follow events: a source is limited or banned, a flood starts or ends, the policy changes
#[derive(Args)]
pub struct Log {
    #[command(flatten)]
    interface: Interface,
    /// Print each event as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Log {
    pub fn run(self) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        let mut listener = Listener::<Notices>::start(Attachment::open(&self.interface.name)?)?;
        let troubles_of = |it: &Attachment| anyhow::Ok(notice_of(it)?.unwrap_or_default().troubles);
        let mut view = View::of(&listener.attachment.store.state.current, None)?;
        let mut troubles = troubles_of(&listener.attachment)?;
        log::info!("following the events on {}; Ctrl-C stops", listener.attachment);
        let (mut floods, mut due) = (Watch::sparing(), Instant::now());
        loop {
            let attachment = &listener.attachment;
            let mut events = view.advance(&attachment.store)?;
            if Instant::now() >= due {
                due = Instant::now() + LOOKS_APART;
                let news = attachment.store.meters().inspect(|snapshot| floods.update(snapshot))?;
                events.extend(news.into_iter().map(What::from));
                let known = std::mem::replace(&mut troubles, troubles_of(attachment)?);
                let new = troubles.iter().filter(|it| !known.contains(it));
                events.extend(new.map(|error| What::ReloadFailed { error: error.clone() }));
            }
            events.into_iter().try_for_each(|what| self.tell(attachment, what, None))?;
            let Some(notices) = listener.poll(interrupt.has_come())? else { return Ok(()) };
            for notice in notices {
                notice
                    .events
                    .iter()
                    .try_for_each(|event| self.tell_notice(&listener, &notice, event))?;
            }
        }
    }

    /// `sentence` is for one that has more to say than its JSON.
    fn tell(&self, attachment: &Attachment, what: What, sentence: Option<String>) -> Result<()> {
        let event = Event::now(&attachment.name(), what);
        if self.json {
            return Ok(out!("{}\n", serde_json::to_string(&event)?)?);
        }
        sentence.map_or_else(|| event.sentences(), |it| vec![it]).iter().try_for_each(|it| say(it))
    }

    fn tell_notice(
        &self,
        listener: &Listener<Notices>,
        notice: &Notice,
        event: Events,
    ) -> Result<()> {
        let (name, attachment) = (listener.rule_name(notice.rule), &listener.attachment);
        let (rule, direction) = (attachment.current().rules.get(name), notice.direction.get());
        let (monitor, per) = rule.map_or((false, Per::Source), |it| (it.monitor, it.per));
        let (source, note) = (source_of(attachment, name, notice)?, monitor_note(monitor));
        if event == Events::TOTAL_REACHED {
            let total = direction.pick(["total", "out-total"]);
            let sentence = format!("rule {name}: the {total} rate is reached{note}");
            return if self.json { Ok(()) } else { say(&sentence) };
        }
        if let Some(length) = rule.and_then(|it| it.ban_for).filter(|_| event == Events::BANNED) {
            let sentence = format!("rule {name}: {source} is banned for {length}{note}");
            let seconds = length.duration().as_secs_f64();
            return self.tell(
                attachment,
                What::Banned { rule: name.into(), source, seconds, monitor },
                Some(sentence),
            );
        }
        let whose = match (direction, per) {
            (Direction::In, Per::Destination) => "what comes in for ",
            (Direction::In, _) => "",
            (Direction::Out, Per::Destination) => "what goes out from ",
            (Direction::Out, _) => "what goes out to ",
        };
        let sentence =
            format!("rule {name}: {whose}{} is being limited{note}", source.escape_debug());
        let what =
            What::Limited { rule: name.into(), source, direction: direction.name(), monitor };
        self.tell(attachment, what, Some(sentence))
    }
}

fn say(sentence: &str) -> Result<()> {
    Ok(out!("{} {sentence}\n", time_now())?)
}

fn source_of(attachment: &Attachment, name: &str, notice: &Notice) -> Result<String> {
    let (policy, is_ipv6) = (attachment.current(), notice.packet.is_ipv6());
    let (rule, address) = (policy.rules.get(name), from_words(notice.packet.source, is_ipv6));
    if rule.is_some_and(|rule| rule.per == Per::Interface) {
        return Ok(
            Link::with_index(notice.interface)?.map_or_else(|| "(gone)".into(), |link| link.name)
        );
    }
    let length = policy.runtime.ids.rules.get(name).map(|identity| identity.prefix_length(is_ipv6));
    let prefix =
        length.and_then(|length| IpNet::new(address, length).ok()).unwrap_or(address.into());
    Ok(Shown(source_name(rule, prefix.trunc())).to_string())
}
