//! What a command has to do with its terminal: messages, signals and the exit status.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::{self, ErrorKind, Write};
use std::marker::PhantomData;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use log::{Level, LevelFilter};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::error::Invalid;

struct Console;

impl log::Log for Console {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("shaper")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            let label = match record.level() {
                Level::Error => "error",
                Level::Warn => "warning",
                _ => "note",
            };
            let line = format!("{label}: {}\n", record.args());
            emit(line);
        }
    }

    fn flush(&self) {}
}

fn emit(line: String) {
    let line = GATHERED.with_borrow_mut(|gathered| match gathered {
        Some(lines) => {
            lines.push(line);
            None
        }
        None => Some(line),
    });
    let Some(line) = line else { return };
    HELD.with_borrow_mut(|(holds, text)| match holds {
        0 => say(&line),
        _ => *text += &line,
    });
}

/// With no terminal left to tell, the command must still finish.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

thread_local! {
    /// How many [`Hold`]s this thread has, and the messages that wait for their end.
    static HELD: RefCell<(usize, String)> = const { RefCell::new((0, String::new())) };
    static GATHERED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Keeps this thread's messages back while it lives. Writing one can block for good, on a pager
/// or a stopped terminal, which must not happen to the holder of a lock.
pub struct Hold(PhantomData<*const ()>);

pub fn hold() -> Hold {
    HELD.with_borrow_mut(|(holds, _)| *holds += 1);
    Hold(PhantomData)
}

impl Drop for Hold {
    fn drop(&mut self) {
        HELD.with_borrow_mut(|(holds, text)| {
            *holds -= 1;
            if *holds == 0 {
                say(&std::mem::take(text));
            }
        });
    }
}

pub fn start() {
    if log::set_logger(&Console).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

/// Runs `job`, and gives its messages in place of saying them.
pub fn gather<T>(job: impl FnOnce() -> T) -> (T, Vec<String>) {
    let outer = GATHERED.replace(Some(Vec::new()));
    (job(), GATHERED.replace(outer).unwrap_or_default())
}

/// What the service has said of something that it does again and again, and so need not repeat.
#[derive(Default)]
pub struct Said(HashSet<String>);

impl Said {
    /// Says those that the last turn did not have.
    pub fn renew(&mut self, messages: Vec<String>) {
        let known = std::mem::take(&mut self.0);
        let new =
            messages.into_iter().filter(|it| self.0.insert(it.clone()) && !known.contains(it));
        new.for_each(emit);
    }

    /// Says every note, and each warning once.
    pub fn add(&mut self, messages: Vec<String>) {
        /// Interfaces that come and go could otherwise add to them for ever.
        const MOST: usize = 10_000;
        if self.0.len() > MOST {
            self.0.clear();
        }
        messages
            .into_iter()
            .filter(|it| !it.starts_with("warning") || self.0.insert(it.clone()))
            .for_each(emit);
    }
}

/// A reader that has had enough is no failure.
pub fn is_reader_gone(error: &anyhow::Error) -> bool {
    error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == ErrorKind::BrokenPipe)
}

pub fn finish(result: Result<()>) -> ExitCode {
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if is_reader_gone(&error) {
        return ExitCode::SUCCESS;
    }
    log::error!("{error:#}");
    ExitCode::from(if error.is::<Invalid>() { 2 } else { 1 })
}

/// Lets a command that runs until it is stopped finish in good order.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> io::Result<Self> {
        let flag = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // A second signal ends a command that is stuck on its output.
            signal_hook::flag::register_conditional_default(signal, flag.clone())?;
            signal_hook::flag::register(signal, flag.clone())?;
        }
        Ok(Self(flag))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
