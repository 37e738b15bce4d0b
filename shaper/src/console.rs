//! What a command has to do with its terminal: messages, signals and the exit status.

use std::cell::RefCell;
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
            HELD.with_borrow_mut(|(holds, text)| match holds {
                0 => say(&line),
                _ => *text += &line,
            });
        }
    }

    fn flush(&self) {}
}

/// With no terminal left to tell, the command must still finish.
fn say(text: &str) {
    let _ = io::stderr().write_all(text.as_bytes());
}

thread_local! {
    /// How many [`Hold`]s this thread has, and the messages that wait for their end.
    static HELD: RefCell<(usize, String)> = const { RefCell::new((0, String::new())) };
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

/// Runs `job` without its notes, for input that will be read again.
pub fn quietly<T>(job: impl FnOnce() -> T) -> T {
    let level = log::max_level();
    log::set_max_level(LevelFilter::Off);
    let result = job();
    log::set_max_level(level);
    result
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
