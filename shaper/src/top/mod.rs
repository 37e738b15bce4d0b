//! `shaper top`: the live view.

mod rates;
mod screen;
mod view;

use std::io::{IsTerminal, stdin, stdout};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use rates::Rates;
use view::View;

use crate::console::Interrupt;
use crate::kernel::Attachment;
use crate::report::Report;
use crate::report::watch::Watch;

const REFRESH: Duration = Duration::from_secs(1);

pub fn run(interface: &str) -> Result<()> {
    let rates = Rates::new(Attachment::open(interface)?.report(usize::MAX)?);
    ensure!(
        stdin().is_terminal() && stdout().is_terminal(),
        "top needs a terminal: use `ssh -t`, or `shaper stats --watch`"
    );
    let interrupt = Interrupt::catch()?;
    let mut terminal = ratatui::try_init()?;
    let result = watch(&mut terminal, interface, rates, &interrupt);
    // After a resize, tmux carries lines over to the shell's screen. The terminal may also be gone.
    let _ = terminal.draw(|_blank| ());
    let _ = ratatui::try_restore();
    result
}

/// On a terminal that has hung up, reading never returns. So a thread does it, and ends with the process.
fn events() -> Receiver<Event> {
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(
        move || while event::read().is_ok_and(|event| sender.send(event).is_ok()) {},
    );
    receiver
}

fn watch(
    terminal: &mut DefaultTerminal,
    interface: &str,
    mut rates: Rates,
    interrupt: &Interrupt,
) -> Result<()> {
    let (mut view, mut floods) = (View::default(), Watch::default());
    // The first rates come early, so that the screen is not empty for long.
    let mut due = Instant::now() + REFRESH / 4;
    let (mut is_stale, events) = (true, events());
    while !interrupt.has_come() {
        if Instant::now() >= due && !view.is_paused {
            due = Instant::now() + REFRESH;
            let attachment = Attachment::open(interface)?;
            attachment.store.meters().inspect(|snapshot| floods.update(snapshot))?;
            rates.update(Report { floods: floods.lately(), ..attachment.report(usize::MAX)? });
            is_stale = true;
        }
        if is_stale {
            terminal.draw(|frame| screen::draw(frame, &rates, &view))?;
        }
        is_stale = match events.recv_timeout(REFRESH / 10) {
            Ok(Event::Key(key)) if !view.press(key, &rates, interface) => break,
            Err(RecvTimeoutError::Disconnected) => break,
            event => event.is_ok(),
        };
    }
    Ok(())
}
