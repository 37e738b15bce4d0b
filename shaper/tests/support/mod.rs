//! What the tests and the benchmark share: running commands, building frames, and the lab.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part of this")]

pub mod crowd;
pub mod frames;
pub mod guest;
pub mod lab;
pub mod objects;
pub mod rig;
pub mod rivals;
pub mod router;
pub mod servers;
pub mod service;
pub mod tcp;
pub mod terminal;
pub mod web;

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::lab::Lab;

pub const SHAPER: &str = env!("CARGO_BIN_EXE_shaper");

pub const OFFENDER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 66);
pub const BYSTANDER: Ipv4Addr = Ipv4Addr::new(198, 51, 100, 7);
pub const CLIENTS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

/// Whether this is a test machine without KVM, where everything is some ten times slower.
pub fn is_emulated() -> bool {
    std::env::var("SHAPER_TEST_MACHINE").is_ok_and(|kind| kind == "emulated")
}

/// Guards a test that would disturb any other machine.
pub fn assert_test_machine() {
    assert!(std::env::var_os("SHAPER_TEST_MACHINE").is_some(), "run this with `cargo xtask vm`");
}

/// How often to repeat something. Only `cargo xtask test --full` has the time for all, on the host.
pub fn rounds(count: usize) -> usize {
    if std::env::var_os("SHAPER_THOROUGH").is_some() { count } else { count.div_ceil(25) }
}

/// A figure that `cargo xtask test` shows even when the test passes.
pub fn measured(figure: impl std::fmt::Display) {
    println!("\nmeasured: {figure}");
}

/// For a property test: so many cases, and always the same ones.
pub fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        rng_seed,
        cases,
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    /// Its output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:#?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    /// Checks that it failed with this status, printed no data, and said all of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        assert!(
            self.code == Some(code) && self.out.is_empty(),
            "expected status {code}: {self:#?}"
        );
        assert_says(&self.err, words);
    }
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(text.contains(word), "expected {word:?} in:\n{text}"));
}

/// A command line, split at spaces. The word `shaper` is the binary under test, or `$SHAPER_PROGRAM`.
pub fn command(line: &str) -> Command {
    let program = std::env::var("SHAPER_PROGRAM").unwrap_or(SHAPER.into());
    let mut words =
        line.split_whitespace().map(|word| if word == "shaper" { &program } else { word });
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    // No test's network carries the session of whoever runs it.
    command.env("SSH_CONNECTION", "");
    // A service's state goes with the folder of its policy.
    let config = line.split_whitespace().skip_while(|word| *word != "--config").nth(1);
    command.envs(config.map(|path| ("STATE_DIRECTORY", Path::new(path).with_file_name("state"))));
    command
}

pub fn finish(mut command: Command, input: &[u8]) -> Ran {
    let mut child =
        command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input));
        child.wait_with_output().unwrap()
    });
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Ran { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
}

pub fn run(line: &str) -> Ran {
    finish(command(line), b"")
}

pub fn feed(line: &str, input: impl AsRef<[u8]>) -> Ran {
    finish(command(line), input.as_ref())
}

#[track_caller]
pub fn ok(line: &str) -> String {
    run(line).ok()
}

/// A process that is killed when its test ends.
pub struct Background(pub Child);

impl Background {
    pub fn start(line: &str) -> Self {
        Self(command(line).spawn().unwrap())
    }

    /// For one that says more than a pipe holds.
    pub fn quiet(line: &str) -> Self {
        Self(command(line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    pub fn signal(&self, signal: nix::sys::signal::Signal) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.0.id() as i32), signal).unwrap();
    }

    /// Waits for its first line on standard error, with which a listener says that it is ready.
    pub fn ready(mut self) -> Self {
        let stderr = self.0.stderr.as_mut().unwrap();
        let mut byte = [0];
        while std::io::Read::read(stderr, &mut byte).unwrap() == 1 && byte != *b"\n" {}
        self
    }

    pub fn wait(mut self) -> Ran {
        let out = std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap();
        let err = std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap();
        Ran { code: self.0.wait().unwrap().code(), out, err }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits for something that is bound to happen.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        sleep(0.05);
    }
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// A folder that goes with its test.
pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name)
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// As the program prints it.
pub fn recipe(name: &str) -> &'static str {
    ok(&format!("shaper recipe {name}")).leak()
}

/// The first fenced block of a language under a heading of `docs/recipes.md`.
pub fn manual_block(heading: &str, language: &str) -> &'static str {
    let section =
        include_str!("../../../docs/recipes.md").split_once(&format!("## {heading}\n")).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

/// The entry of a report's list whose `key` is `name`.
#[track_caller]
pub fn entry<'a>(list: &'a Value, key: &str, name: impl ToString) -> &'a Value {
    list.as_array()
        .unwrap()
        .iter()
        .find(|entry| entry[key] == name.to_string())
        .unwrap_or_else(|| panic!("no {} in {list}", name.to_string()))
}

/// Passed and dropped packets.
pub fn packets(counts: &Value) -> [u64; 2] {
    ["passed", "dropped"].map(|key| counts[key]["packets"].as_u64().unwrap())
}

/// The status and body of a request to a server on this namespace's loopback.
pub fn get(port: u16, path: &str) -> Option<(u16, String)> {
    let mut stream = std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let response = std::io::read_to_string(stream).ok()?;
    Some((response.get(9..12)?.parse().ok()?, response.split_once("\r\n\r\n")?.1.to_owned()))
}

/// The part of its rate that Guava's warming limiter passes in the second from `time` on, when it has
/// been saturated from cold. It is the integral of `1 / √(9 − 8t/W)`, and of 1 after `W`.
pub fn guava(time: f64, warm_up: f64) -> f64 {
    let passed = |time: f64| {
        warm_up / 4.0 * (3.0 - (9.0 - 8.0 * time.min(warm_up) / warm_up).sqrt())
            + (time - warm_up).max(0.0)
    };
    passed(time + 1.0) - passed(time)
}
