//! `shaper serve`, with its files and its log in a folder of the test's.

use std::fs::File;
use std::path::PathBuf;

use nix::sys::signal::{SIGKILL, SIGTERM, Signal};

use super::{Background, Folder, command, eventually, get, run};

pub fn until_metrics_say(line: &str) {
    eventually(line, || {
        get(9469, "/metrics").is_some_and(|(_, page)| page.lines().any(|shown| shown == line))
    });
}

pub fn shows(word: &str, text: &str) -> bool {
    run(&format!("shaper show {word}")).out.contains(text)
}

pub fn until_shown(word: &str, text: &str) {
    eventually(text, || shows(word, text));
}

/// The one folder of state that a service has made.
pub fn state(folder: &Folder) -> PathBuf {
    std::fs::read_dir(folder.path("state")).unwrap().next().unwrap().unwrap().path()
}

pub fn until_saved(folder: &Folder, file: &str, text: &str) {
    let saved = || std::fs::read_to_string(state(folder).join(file));
    eventually(text, || saved().is_ok_and(|it| it.contains(text)));
}

pub struct Service {
    process: Background,
    log: String,
}

impl Service {
    /// On the folder's `policy.toml`. `words` has the interfaces, and any flags.
    pub fn spawn(folder: &Folder, words: &str) -> Self {
        let (policy, log) = (folder.path("policy.toml"), folder.path("log"));
        let mut command =
            command(&format!("shaper serve {words} --max-sources 4096 --config {policy}"));
        Self {
            process: Background(command.stderr(File::create(&log).unwrap()).spawn().unwrap()),
            log,
        }
    }

    /// The same, and returns once the limits are on.
    pub fn start(folder: &Folder, words: &str) -> Self {
        let mut service = Self::spawn(folder, words);
        eventually("it serves", || {
            assert_eq!(service.process.0.try_wait().unwrap(), None, "{}", service.log());
            service.log().contains("serving http")
        });
        service
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn until_logged(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Gives its log.
    pub fn stop(mut self) -> String {
        self.signal(SIGTERM);
        assert!(self.process.0.wait().unwrap().success(), "{}", self.log());
        self.log()
    }

    pub fn kill(mut self) -> String {
        self.signal(SIGKILL);
        self.process.0.wait().unwrap();
        self.log()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("the service's log:\n{}", self.log());
        }
    }
}
