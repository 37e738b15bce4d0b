//! Totals, sources' rates and bans hold across the members.

use std::net::UdpSocket;
use std::time::Instant;

use shaper::internals::Flow;

use super::trio::*;
use crate::support::crowd::Crowd;
use crate::support::*;

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_total_follows_even_uneven_and_moving_load() {
    let trio = Trio::new(POLICY);
    for (rates, due) in [
        ([2000.0; 3], [500.0; 3]),
        ([4000.0, 200.0, 100.0], [1200.0, 200.0, 100.0]),
        ([100.0, 200.0, 4000.0], [100.0, 200.0, 1200.0]),
        ([3000.0, 3000.0, 1.0], [750.0, 750.0, 1.0]),
    ] {
        let passed = trio.flood(4, rates);
        measured(format!("of {rates:?}, under {TOTAL}: {passed:?}"));
        for second in &passed[2..] {
            assert!(is_near(sum(second), TOTAL, 0.05));
            assert!(second.iter().zip(due).all(|(&got, due)| is_near(got, due, 0.07)));
        }
    }
    let first = &trio.members[0];
    assert_says(&first.run("shaper stats lab0").ok(), &["3 members", "the store answers"]);
    assert_says(&first.run("shaper doctor lab0").ok(), &["3 members"]);
    assert_says(
        &first.metrics(),
        &["shaper_fleet_members{interface=\"lab0\"} 3", "shaper_rule_fleet_share_ratio"],
    );
}

#[test]
#[ignore = "needs root, iproute2, valkey-server, a steady clock"]
fn a_total_of_what_goes_out_follows_the_load_too() {
    let trio = Trio::new("[rules.default]\nout-total-rate = '1mbit'\nfleet = true");
    // Frames of 250 bytes, of which 500 a second fill the total.
    let send = |member: &Member, pps: f64| {
        member.inside(|| {
            ok("ip link set lab0 arp off");
            // The interface's own qdisc sees just what shaper has let by.
            ok("tc qdisc add dev lab0 root pfifo");
            let left = || {
                let qdisc = run("tc -j -s qdisc show dev lab0 root").json();
                sum(&["packets", "drops", "qlen"].map(|it| qdisc[0][it].as_f64().unwrap()))
            };
            let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
            let [_, passed] = [(); 2].map(|()| {
                let (before, start) = (left(), Instant::now());
                for sent in 0..(pps * 3.0) as u32 {
                    sleep((f64::from(sent) / pps - start.elapsed().as_secs_f64()).max(0.0));
                    let _ = socket.send_to(&[0; 208], "192.0.2.1:9");
                }
                (left() - before) / start.elapsed().as_secs_f64()
            });
            passed
        })
    };
    let passed = std::thread::scope(|scope| {
        let senders = [(0, 1000.0), (1, 50.0), (2, 20.0)].map(|(n, pps)| {
            let member = &trio.members[n];
            scope.spawn(move || send(member, pps))
        });
        senders.map(|it| it.join().unwrap())
    });
    measured(format!("{passed:.0?} of 500"));
    assert!(is_near(sum(&passed), 500.0, 0.05) && is_near(passed[1], 50.0, 0.05));
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_source_that_reaches_all_three_gets_its_rate_once() {
    let trio = Trio::new("[rules.default]\nrate = '300pps'\nfleet = true");
    // In the second case it is within its rate on each member.
    for rates in [[1000.0, 1000.0, 1000.0], [250.0, 250.0, 250.0], [1500.0, 300.0, 100.0]] {
        let flows = rates.map(|pps| {
            [Flow::steady(OFFENDER, pps, ALWAYS), Flow::steady(BYSTANDER, 80.0, ALWAYS)]
        });
        let passed = trio.load(5, flows);
        let got = passed.iter().flat_map(|[it, _]| &it[3..]).map(|it| it[1]).sum::<f64>() / 2.0;
        measured(format!("{got} of 300 pps, from {rates:?}"));
        assert!(is_near(got, 300.0, 0.1));
        assert!(passed.iter().flat_map(|[_, it]| it).all(|[offered, passed]| offered == passed));
    }
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn established_clients_keep_their_frames_while_another_member_is_flooded() {
    let trio = Trio::new(POLICY);
    // They need twice an equal share.
    let clients = |count| Flow::clients(CLIENTS, count, 10.0, ALWAYS);
    trio.load(3, [[clients(100)], [clients(1)], [clients(1)]]);
    let passed = trio.load(5, [[clients(100)], [forged(15_000.0)], [clients(1)]]);
    let [clients, flood, _] =
        passed.map(|[it]| [0, 1].map(|side| it.iter().map(|it| it[side]).sum::<f64>()));
    measured(format!("clients {clients:?}, flood {flood:?}"));
    assert!(clients[1] >= 0.99 * clients[0] && is_near(clients[1] + flood[1], 5.0 * TOTAL, 0.06));
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_ban_and_its_lifting_reach_the_others_and_one_that_joins_later() {
    let policy = "[rules.default]\nrate = '200pps'\nban-after = 20\nban-for = '1h'\nfleet = true";
    let trio = Trio::new(policy);
    let [first, second, third] = &trio.members;
    let offend = |source| lab::arrivals_of(&first.machine.wire, 250, source);
    let all_pass = |source| trio.members.each_ref().map(|it| it.passes(source) > 0);
    offend(OFFENDER);
    offend(CLIENTS);
    sleep(0.85);
    assert_eq!([all_pass(OFFENDER), all_pass(BYSTANDER)], [[false; 3], [true; 3]]);
    assert_says(&third.run(&format!("shaper why lab0 {OFFENDER}")).ok(), &["is banned"]);

    second.run(&format!("shaper unban lab0 {OFFENDER}")).ok();
    sleep(0.85);
    assert_eq!(all_pass(OFFENDER), [true; 3]);

    trio.tell::<()>("FLUSHALL");
    let late = Member::start(&trio.folder, 3, policy, &trio.store.url());
    eventually("it has a ban", || late.stats()["bans"][0].is_object());
    assert_eq!([OFFENDER, CLIENTS].map(|source| late.passes(source) > 0), [true, false]);
    assert_eq!(all_pass(OFFENDER), [true; 3]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_ban_from_a_trial_that_lapses_stays_on_no_member() {
    let trio =
        Trio::new("[rules.default]\nrate = '50kpps'\nban-after = 20\nban-for = '1h'\nfleet = true");
    let first = &trio.members[0];
    first.run("shaper set lab0 --rate 5pps --trial 2s").ok();
    first.machine.wire.run(&[&[Flow::steady(OFFENDER, 1000.0, 0.0..0.1)]]).unwrap();
    assert_eq!(first.passes(OFFENDER), 0);
    sleep(3.0);
    assert_eq!(trio.members.each_ref().map(|it| it.passes(OFFENDER)), [3; 3]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_thousand_bans_all_spread_and_none_from_a_member_that_only_monitors() {
    let policy = "[rules.default]\nrate = '1/day'\nban-after = 1\nban-for = '1h'\nfleet = true";
    let trio = Trio::new(policy);
    let [first, second, third] = &trio.members;
    third.run("shaper set lab0 --monitor").ok();
    eventually("all know", || first.stats()["fleet"]["differing_rules"] == 1);
    third.machine.wire.run(&[&[Flow::steady(OFFENDER, 1000.0, 0.0..0.2)]]).unwrap();
    first.machine.wire.run(&[&[Flow::clients(CLIENTS, 1000, 20.0, 0.0..1.0)]]).unwrap();
    let bans = |member: &Member| member.stats()["bans"].as_array().unwrap().len();
    let made = bans(first);
    eventually("the second has them all", || bans(second) == made);
    assert!(made > 900 && second.passes(OFFENDER) > 0);
    assert_says(&first.metrics(), &["shaper_fleet_ignored_values_total{interface=\"lab0\"} 0"]);
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_member_that_is_detached_gives_up_its_share_and_one_that_leaves_has_the_whole() {
    let mut trio = Trio::new(POLICY);
    let url = trio.store.url();
    let [first, second, third] = &mut trio.members;
    third.server = None;
    third.server = Some(third.inside(|| Background::quiet(&format!("shaper serve --fleet {url}"))));
    eventually("it is back", || third.metrics_if_served().is_some());
    sleep(0.75);
    third.run("shaper detach lab0").ok();
    eventually("it is gone", || first.stats()["fleet"]["members"] == 2);
    assert_eq!(first.stats()["fleet"]["silent"], 0);

    second.serve("");
    eventually("it has left", || second.stats()["fleet"]["members"] == 1);
    assert!(is_near(trio.flood(2, [1.0, 4000.0, 1.0])[1][1], TOTAL, 0.05));
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn a_fleet_warms_up_as_one() {
    const WARM_UP: f64 = 8.0;
    let trio = Trio::new(&format!("{POLICY}warm-up = '{WARM_UP}s'"));
    // An idle member that has no warm-up must not hold the others back.
    let _other = Member::start(&trio.folder, 3, POLICY, &trio.store.url());
    eventually("it has joined", || trio.members[0].stats()["fleet"]["members"] == 4);
    // The third comes in when the others have warmed the back end.
    let late = Flow { during: 5.0..11.0, ..forged(3000.0) };
    let passed = trio.load(11, [[forged(3000.0)], [forged(3000.0)], [late]]);
    let together = Vec::from_iter((0..11).map(|n| passed.iter().map(|[it]| it[n][1]).sum::<f64>()));
    let due = Vec::from_iter((0..11).map(|n| TOTAL * guava(f64::from(n), WARM_UP)));
    measured(format!("{together:?}, where Guava gives {due:.0?}"));
    // Shares move in the first second and in the sixth, and what is on its way passes nothing.
    let least = [0.6, 0.9, 0.9, 0.9, 0.9, 0.6, 0.8, 0.7, 0.7, 0.9, 0.9];
    assert!((0..11).all(|n| (least[n]..1.05).contains(&(together[n] / due[n]))));
}

#[test]
#[ignore = "needs valkey-server, the machine to itself"]
fn a_thousand_members_keep_the_total() {
    let folder = Folder::new();
    let store = Trio::start_store(&folder);
    // A tenth of them want three times the total, and after six seconds another tenth does.
    let demand = |member: usize, seconds: f64| {
        if member % 10 == usize::from(seconds > 6.0) { 0.03 } else { 0.0003 }
    };
    let observed = Crowd { members: 1000, sources: 0, demand }.run(&store.url(), 10.0);
    let settled =
        observed.passed.iter().filter(|(time, _)| (4.0..6.0).contains(time) || *time > 8.0);
    let (least, most) =
        settled.fold((f64::MAX, 0.0), |(least, most), &(_, it)| (it.min(least), it.max(most)));
    measured(format!("{least:.3} to {most:.3} of the total"));
    assert!(
        0.95 <= least && least <= most && most <= 1.05 && observed.failures == 0,
        "{:.2?}",
        observed.passed
    );
}

#[test]
#[ignore = "needs root, valkey-server, a steady clock"]
fn the_demo_shows_three_members_or_names_the_server() {
    assert_says(&ok("shaper demo --fleet"), &["Three members", "together", "equal share"]);
    let mut without = command("shaper demo --fleet");
    without.env("PATH", "/nonexistent");
    finish(without, b"").fails(1, &["install valkey-server or redis-server"]);
}
