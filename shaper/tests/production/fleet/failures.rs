//! Each failure ends in equal shares, and the fleet recovers by itself.

use nix::sys::signal::{SIGCONT, SIGSTOP, Signal, kill};
use nix::unistd::Pid;

use super::trio::*;
use crate::support::*;

const UNEVEN: [f64; 3] = [4000.0, 100.0, 100.0];

/// The first member holds most of the total when `fail` strikes. Then all are busy.
fn outlast(
    fail: impl FnOnce(&mut Trio),
    meanwhile: impl FnOnce(&Trio),
    mend: impl FnOnce(&mut Trio),
) -> Trio {
    let mut trio = Trio::new(POLICY);
    assert!(trio.flood(2, UNEVEN)[1][0] > 0.7 * TOTAL);
    fail(&mut trio);
    let passed = trio.flood(6, [3000.0; 3]);
    measured(format!("under {TOTAL}: {passed:?}"));
    assert!(passed.iter().all(|second| sum(second) >= 0.5 * TOTAL));
    assert!(passed[4..].iter().flatten().all(|&each| is_near(each, TOTAL / 3.0, 0.07)));
    assert!(passed[1..].iter().all(|second| sum(second) <= 1.1 * TOTAL));
    meanwhile(&trio);
    mend(&mut trio);
    eventually("the total follows the load again", || trio.flood(2, UNEVEN)[1][0] > 0.8 * TOTAL);
    assert!(trio.members.iter().all(|it| it.stats()["fleet"]["connected"] == true));
    trio
}

fn is_reported(trio: &Trio) {
    let first = &trio.members[0];
    assert_eq!(first.stats()["fleet"]["connected"], false);
    assert_says(&first.run("shaper stats lab0").ok(), &["does not answer", "equal share among 3"]);
    assert_says(&first.metrics(), &["shaper_fleet_connected{interface=\"lab0\"} 0"]);
}

fn signal_store(signal: Signal) -> impl FnOnce(&mut Trio) {
    move |trio| kill(Pid::from_raw(trio.store.process.0.id() as i32), signal).unwrap()
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_store_dies() {
    let restart = |trio: &mut Trio| trio.store = Trio::start_store(&trio.folder);
    let mut trio = outlast(signal_store(Signal::SIGKILL), is_reported, restart);
    assert_says(&trio.members[0].log(), &["cannot use the fleet's store", "equal share"]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_store_is_too_slow() {
    let mut trio = outlast(signal_store(SIGSTOP), is_reported, signal_store(SIGCONT));
    assert_says(&trio.members[0].log(), &["no answer within"]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_store_is_emptied() {
    outlast(
        |trio| ["FLUSHALL", "SCRIPT|FLUSH"].iter().for_each(|it| trio.tell(it)),
        |_| (),
        |_| (),
    );
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_store_is_full() {
    let limit =
        |bytes: u8| move |trio: &mut Trio| trio.tell(&format!("CONFIG|SET|maxmemory|{bytes}"));
    let mut trio = outlast(limit(1), is_reported, limit(0));
    assert_says(&trio.members[0].log(), &["maxmemory"]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn serve_is_killed() {
    let is_reported = |trio: &Trio| {
        assert_says(
            &trio.members[0].run("shaper stats lab0").ok(),
            &["no `shaper serve --fleet` is running"],
        );
        assert_eq!(trio.members[1].stats()["fleet"]["silent"], 1);
    };
    let restart = |trio: &mut Trio| trio.members[0].serve(&trio.store.url());
    let trio = outlast(|trio| trio.members[0].server = None, is_reported, restart);
    assert_eq!(trio.members[1].stats()["fleet"]["silent"], 0);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn serve_is_killed_and_the_store_forgets_it() {
    let fail = |trio: &mut Trio| {
        trio.members[0].server = None;
        trio.store.process.0.kill().unwrap();
        trio.store.process.0.wait().unwrap();
        trio.store = Trio::start_store(&trio.folder);
    };
    let silent = |trio: &Trio| trio.members[1].stats()["fleet"]["silent"].clone();
    let restart = |trio: &mut Trio| trio.members[0].serve(&trio.store.url());
    let trio = outlast(fail, |trio| assert_eq!(silent(trio), 1), restart);
    assert_eq!(silent(&trio), 0);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_store_holds_nonsense() {
    let spoil = |trio: &mut Trio| {
        let total = "shaper:{shaper}:total:in:default";
        for (seat, text) in trio.tell::<Vec<String>>(&format!("HKEYS|{total}")).iter().zip([
            "1 1 3 0 0 99999999999 99999999999 99999999999 0",
            "-5 nan \u{1b}[0m",
            "99999999999999 99999999999999 1 1 1",
            "",
        ]) {
            trio.tell::<()>(&format!("HSET|{total}|{seat}|{text}"));
        }
        for line in [
            "SET|shaper:{shaper}:members|many",
            "XADD|shaper:{shaper}:bans|*|ban|0 99999999999999999999 0 default everybody",
            "XADD|shaper:{shaper}:bans|99999999999999-0|what|ever",
        ] {
            trio.tell::<()>(line);
        }
    };
    let mut trio = outlast(spoil, |_| (), |_| ());
    assert_says(&trio.members.each_mut().map(Member::log).concat(), &["make no sense"]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_summary_that_grants_all_to_each_raises_no_member_above_its_policy() {
    let trio = Trio::new(POLICY);
    let forge = "EVAL|local now = redis.call('TIME')[1] * 1000 \
        return redis.call('HSET', KEYS[1], '', string.format('1 %d 9999 0 0 16777216 16777216 16777216 0', now))\
        |1|shaper:{shaper}:total:in:default";
    let passed = std::thread::scope(|scope| {
        let flood = scope.spawn(|| trio.flood(3, [4000.0; 3]));
        while !flood.is_finished() {
            trio.tell::<()>(forge);
            sleep(0.05);
        }
        flood.join().unwrap()
    });
    assert!(passed[1..].iter().flatten().all(|&each| each <= 1.1 * TOTAL), "{passed:?}");
    assert!(is_near(sum(&trio.flood(3, [4000.0; 3])[2]), TOTAL, 0.05));
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn members_whose_rules_differ_say_so_and_keep_to_their_own() {
    let mut trio = Trio::new(POLICY);
    let differing = |member: &Member| member.stats()["fleet"]["differing_rules"].clone();
    std::fs::write(&trio.members[2].policy, POLICY.replace("1500", "1200")).unwrap();
    eventually("all know", || trio.members.iter().all(|it| differing(it) == 1));
    assert_says(&trio.members[0].run("shaper stats lab0").ok(), &["default", "differ"]);
    let [first, _, third] = trio.flood(3, [3000.0; 3])[2];
    assert!(is_near(first, 500.0, 0.07) && is_near(third, 400.0, 0.07), "{first} and {third}");
    std::fs::write(&trio.members[2].policy, POLICY).unwrap();
    eventually("all agree", || trio.members.iter().all(|it| differing(it) == 0));
    assert_says(&trio.members[0].log(), &["policy differs", "\"default\"", "same rules"]);
}
