//! Tells of events: in the service's log, and to the program of `--notify`.

use std::time::Duration;

use super::notify::Notifier;
use super::pacer::Pacer;
use crate::events::{Event, What};
use crate::policy::counted;

/// So many bans get a line at once, and then ten a second.
const BANS_AT_ONCE: u32 = 100;

pub struct Herald {
    notifier: Option<Notifier>,
    bans: Pacer,
}

impl Herald {
    pub fn new(notifier: Option<Notifier>) -> Self {
        Self { notifier, bans: Pacer::new(BANS_AT_ONCE, Duration::from_millis(100)) }
    }

    /// `cause` is that of any change among them.
    pub fn tell(&mut self, interface: &str, events: impl IntoIterator<Item = What>, cause: &str) {
        let name = interface.escape_debug();
        for event in events.into_iter().map(|what| Event::now(interface, what)) {
            let line = || {
                let sentences = event.sentences();
                let details = sentences[1..].iter().filter_map(|it| Some(it.split_once(": ")?.1));
                Vec::from_iter([&*sentences[0]].into_iter().chain(details)).join("; ")
            };
            match event.what {
                What::Banned { .. } if !self.bans.admits() => {}
                What::Changed { .. } => log::info!("{name}, by {cause}: {}", line()),
                // Whoever found the trouble has said so.
                What::ReloadFailed { .. } => {}
                _ => log::info!("{name}: {}", line()),
            }
            self.notifier.iter_mut().for_each(|notifier| notifier.tell(&event));
        }
        if let skipped @ 1.. = self.bans.take_skipped() {
            log::info!(
                "{name}: {}, which `shaper stats` lists",
                counted(skipped, "more ban", "more bans")
            );
        }
    }
}
