//! Which tests run when, and which get another try.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::{Pid, Signal, kill_process_group, setpriority_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::Test;
use super::needs::Company;
use super::stalls::Stalls;

/// That of a timed test. The others, and whatever else the machine runs, get what is left.
const NICENESS: i32 = -12;
/// Timed tests mostly sleep, so this many share a CPU.
const TIMED_ON_A_CPU: usize = 2;
const TRIES: usize = 3;
const TIME_LIMIT: Duration = Duration::from_mins(15);

/// Each test is in a process group of its own, which a Ctrl-C does not reach.
static IS_INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

enum Outcome {
    Passed,
    Failed,
    /// A timed test has failed while the machine stood still.
    Stalled,
}

pub fn run(tests: &[Test]) -> Result<()> {
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, IS_INTERRUPTED.clone())?;
    }
    let (start, stalls) = (Instant::now(), Stalls::watch()?);
    let cpus = thread::available_parallelism()?.get();
    let is_emulated = std::env::var("SHAPER_TEST_MACHINE").is_ok_and(|it| it == "emulated");
    let with = |company| Vec::from_iter(tests.iter().filter(|it| it.needs.company == company));

    let timed_at_once = if is_emulated { 1 } else { TIMED_ON_A_CPU * cpus };
    let mut outcomes = in_lanes(
        &stalls,
        [
            (with(Company::Timed), timed_at_once),
            (with(Company::Any), cpus + usize::from(!is_emulated)),
        ],
    )?;
    outcomes.extend(in_lanes(&stalls, [(with(Company::Alone), 1)])?);
    let mut retries = 0;
    for _ in 1..TRIES {
        let stalled = outcomes.extract_if(.., |(_, outcome)| matches!(outcome, Outcome::Stalled));
        let stalled = Vec::from_iter(stalled.map(|(test, _)| test));
        retries += stalled.len();
        stalled.iter().for_each(|test| println!("AGAIN, after a stall: {}", test.name));
        outcomes.extend(in_lanes(&stalls, [(stalled, 1)])?);
    }
    let failed = outcomes.iter().filter(|(_, outcome)| !matches!(outcome, Outcome::Passed));
    let failed = Vec::from_iter(failed.map(|(test, _)| &*test.name));
    println!(
        "\n{} passed and {} failed in {} s; tried again after a measured stall: {retries}",
        tests.len() - failed.len(),
        failed.len(),
        start.elapsed().as_secs()
    );
    ensure!(failed.is_empty(), "these tests failed:\n{}", failed.join("\n"));
    Ok(())
}

/// Runs all lanes at once. Each has its tests, and how many of them run at a time.
fn in_lanes<'a, const N: usize>(
    stalls: &Stalls,
    lanes: [(Vec<&'a Test>, usize); N],
) -> Result<Vec<(&'a Test, Outcome)>> {
    let lanes = lanes.map(|(tests, width)| (Mutex::new(tests.into_iter()), width));
    thread::scope(|scope| {
        let queues = lanes.iter().flat_map(|(queue, width)| std::iter::repeat_n(queue, *width));
        let workers = Vec::from_iter(queues.map(|queue| {
            let tests = std::iter::from_fn(|| queue.lock().ok()?.next());
            scope.spawn(|| Vec::from_iter(tests.map(|test| Ok((test, attempt(test, stalls)?)))))
        }));
        workers.into_iter().flat_map(|it| it.join().expect("a worker does not panic")).collect()
    })
}

fn attempt(test: &Test, stalls: &Stalls) -> Result<Outcome> {
    let is_timed = test.needs.company != Company::Any;
    if is_timed {
        // The test inherits it from this thread. A container may refuse it.
        let _ = setpriority_process(None, NICENESS);
    }
    let (start, scratch) = (Instant::now(), xshell::Shell::new()?.create_temp_dir()?);
    let path = scratch.path().join("output");
    let output = File::create(&path)?;
    let mut process = Command::new(&test.program)
        .args(["--exact", &test.name, "--include-ignored", "--nocapture", "--quiet"])
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output)
        .process_group(0)
        .spawn()?;
    let must_end = || start.elapsed() > TIME_LIMIT || IS_INTERRUPTED.load(Ordering::Relaxed);
    while process.try_wait()?.is_none() && !must_end() {
        thread::sleep(Duration::from_millis(20));
    }
    // Whatever it has left running goes with it.
    let _ = kill_process_group(Pid::from_child(&process), Signal::KILL);
    ensure!(!IS_INTERRUPTED.load(Ordering::Relaxed), "interrupted");
    let (seconds, name) = (start.elapsed().as_secs_f64(), &test.name);
    let printed = String::from_utf8_lossy(&std::fs::read(path)?).into_owned();
    if process.wait()?.success() {
        let figures = printed.lines().filter_map(|line| line.strip_prefix("measured: "));
        let figures = String::from_iter(figures.map(|line| format!("\n{:16}{line}", "")));
        println!("ok   {seconds:6.1} s  {name}{figures}");
        return Ok(Outcome::Passed);
    }
    let has_hung = start.elapsed() > TIME_LIMIT;
    let stall = stalls.longest_since(start).filter(|_| is_timed && !has_hung);
    let excuse = stall.map(|it| format!(", while the machine stalled for {} ms", it.as_millis()));
    let excuse = excuse.or(has_hung.then(|| ", which is its time limit".into()));
    println!("FAIL {seconds:6.1} s  {name}{}\n{}\n", excuse.unwrap_or_default(), printed.trim());
    Ok(if stall.is_some() { Outcome::Stalled } else { Outcome::Failed })
}
