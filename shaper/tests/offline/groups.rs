//! Groups, plans and framing, in replays.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::Ipv4Addr;

use fastrand::Rng;
use shaper::internals::{Engine, Flow};
use shaper_common::abi::Verdict;

use crate::support::frames::*;
use crate::support::*;
use crate::traffic::{assert_kept, engine, send};
use crate::{judge, policy};

/// A group, or with no children a rule. Rates are in Mbit/s, and a parent comes before its children.
#[derive(Clone, Debug, Default)]
struct Node {
    parent: Option<usize>,
    children: Vec<usize>,
    most: f64,
    least: f64,
}

fn random_tree(random: &mut Rng) -> Vec<Node> {
    let mut nodes = vec![Node { most: 60.0 + 60.0 * random.f64(), ..Node::default() }];
    let add = |nodes: &mut Vec<Node>, parent: usize, most: f64| {
        let number = nodes.len();
        nodes[parent].children.push(number);
        nodes.push(Node { parent: Some(parent), most, ..Node::default() });
    };
    let depth = random.usize(1..=8);
    for group in 1..depth + random.usize(..4) * usize::from(depth > 1) {
        let parent = if group < depth { group - 1 } else { random.usize(..depth - 1) };
        add(&mut nodes, parent, 20.0 + 90.0 * random.f64());
    }
    for group in 0..nodes.len() {
        for _ in 0..random.usize(usize::from(nodes[group].children.is_empty())..3) {
            add(&mut nodes, group, 2.0 + 60.0 * random.f64());
        }
    }
    // A group's minimum covers its children's, or the model would have to say who goes short.
    for number in (1..nodes.len()).rev() {
        let own = if random.u8(..4) == 0 { 0.5 + 2.0 * random.f64() } else { 0.0 };
        nodes[number].least =
            own + nodes[number].children.iter().map(|&it| nodes[it].least).sum::<f64>();
    }
    nodes
}

fn text_of(nodes: &[Node]) -> String {
    let item = |(number, node): (usize, &Node)| {
        let mut text = match node.children.is_empty() {
            true => format!("[rules.n{number}]\nsource = '10.0.0.{number}'\nburst = '20ms'\nrate"),
            false => format!("[groups.n{number}]\ntotal-rate"),
        } + &format!(" = '{:.6}mbit'\n", node.most);
        text.extend(node.parent.map(|parent| format!("parent = 'n{parent}'\n")));
        text.extend((node.least > 0.0).then(|| format!("min-rate = '{:.6}mbit'\n", node.least)));
        text
    };
    nodes.iter().enumerate().map(item).collect()
}

/// Each gets its minimum and then an equal part, as far as it wants them.
fn max_min(nodes: &[Node], offered: &[f64]) -> Vec<f64> {
    let mut wants = offered.to_vec();
    for (number, node) in nodes.iter().enumerate().rev() {
        let below = node.children.iter().map(|&child| wants[child]).sum::<f64>();
        wants[number] =
            node.most.min(if node.children.is_empty() { offered[number] } else { below });
    }
    let mut gets = wants.clone();
    for (number, node) in nodes.iter().enumerate() {
        let share = |child: usize, level: f64| wants[child].min(nodes[child].least + level);
        let (mut low, mut high) = (-10.0, 1000.0);
        for _ in 0..50 {
            let middle = f64::midpoint(low, high);
            let sum: f64 = node.children.iter().map(|&it| share(it, middle).max(0.0)).sum();
            *(if sum > gets[number] { &mut high } else { &mut low }) = middle;
        }
        node.children.iter().for_each(|&child| gets[child] = share(child, low).max(0.0));
    }
    gets
}

#[test]
fn random_trees_come_close_to_max_min_shares_and_keep_their_totals() {
    const PHASE: usize = 40;
    const LENGTH: u32 = 500;
    let (mut worst, mut fullest) = (0.0f64, 0.0f64);
    for seed in 0..rounds(300) as u64 {
        let mut random = Rng::with_seed(seed);
        let nodes = random_tree(&mut random);
        let (text, is_rule) = (text_of(&nodes), |it: &usize| nodes[*it].children.is_empty());
        let mut engine = Engine::with_capacity(&policy(&text).unwrap(), 1024).unwrap();
        let frames = Vec::from_iter((0..nodes.len()).map(|it| plain(format!("10.0.0.{it}"))));
        // Megabits, by node and by tenth of a second.
        let mut passed = vec![[0.0; 3 * PHASE]; nodes.len()];
        for phase in 0..3 {
            let offered = Vec::from_iter(nodes.iter().map(|_| 0.5 + 70.0 * random.f64().powi(2)));
            let [start, end] = [phase, phase + 1].map(|it| (it * PHASE) as u64 * 100_000_000);
            let mut due = BinaryHeap::from_iter(
                (0..nodes.len()).filter(is_rule).map(|it| Reverse((start, it))),
            );
            while let Some(Reverse((time, rule))) = due.pop().filter(|it| it.0.0 < end) {
                if !judge(&mut engine, time, &frames[rule], LENGTH).0.is_drop() {
                    for node in std::iter::successors(Some(rule), |&it| nodes[it].parent) {
                        passed[node][time as usize / 100_000_000] += f64::from(LENGTH) * 8e-6;
                    }
                }
                let gap = f64::from(LENGTH) * 8e3 / offered[rule] * (0.8 + 0.4 * random.f64());
                due.push(Reverse((time + gap as u64, rule)));
            }
            for (node, expected) in max_min(&nodes, &offered).into_iter().enumerate() {
                let got =
                    passed[node][phase * PHASE + 10..][..PHASE - 10].iter().sum::<f64>() / 3.0;
                // A share of a few frames a second cannot be met to a hundredth.
                let error = (got - expected).abs() / expected.max(1.0);
                worst = worst.max(error);
                assert!(
                    error <= 0.03,
                    "seed {seed}, phase {phase}: n{node} got {got}, not {expected}, of {offered:.1?} under\n{text}"
                );
            }
        }
        for group in (0..nodes.len()).filter(|it| !is_rule(it)) {
            let most = passed[group]
                .windows(50)
                .map(|it| it.iter().sum::<f64>() / 5.0)
                .fold(0.0, f64::max);
            fullest = fullest.max(most / nodes[group].most);
        }
    }
    measured(format!(
        "at most {:.1}% from the model, and {:.1}% of a total",
        100.0 * worst,
        100.0 * fullest
    ));
    assert!(fullest <= 1.01);
}

#[test]
fn tcp_that_pauses_after_each_drop_fills_a_group_and_never_overfills_it() {
    const SLOTS_A_SECOND: usize = 100;
    for seed in 0..rounds(100) as u64 {
        let (mut random, frame) =
            (Rng::with_seed(seed), tcp(9, 9, ACK).from("10.0.0.1").ethernet());
        let mut engine = engine("[groups.g]\ntotal-rate = '12mbit'\n[rules.default]\nparent = 'g'");
        let (mut passed, mut time) = ([0.0; 30 * SLOTS_A_SECOND], 0);
        // Each second it picks a pace: just the total, or up to ten times that.
        let gaps_ns =
            [(); 30].map(|()| if random.bool() { 1_000_000 } else { random.u64(100_000..900_000) });
        while let Some(slot) = passed.get_mut(time as usize / 10_000_000) {
            let is_dropped = judge(&mut engine, time, &frame, 1500).0.is_drop();
            *slot += if is_dropped { 0.0 } else { 0.012 };
            time += if is_dropped {
                random.u64(200_000_000..250_000_000)
            } else {
                gaps_ns[time as usize / 1_000_000_000]
            };
        }
        let rates =
            passed.windows(5 * SLOTS_A_SECOND).map(|it| it.iter().sum::<f64>() / 5.0 / 12.0);
        let (most, mean) = (rates.fold(0.0, f64::max), passed.iter().sum::<f64>() / 30.0 / 12.0);
        assert!(most <= 1.01 && mean >= 0.9, "seed {seed}: {most} at most, and {mean} in all");
    }
}

#[test]
fn steady_tcp_just_under_a_group_s_total_loses_nothing_after_a_burst() {
    let frame = tcp(9, 9, ACK).from("10.0.0.1").ethernet();
    let mut engine = engine("[groups.g]\ntotal-rate = '12mbit'\n[rules.default]\nparent = 'g'");
    let mut drops = |times: &mut dyn Iterator<Item = u64>| {
        times.filter(|&time| judge(&mut engine, time, &frame, 1500).0.is_drop()).count()
    };
    assert!(drops(&mut (0..100)) > 0);
    let mut steady = (1..12_000).map(|number| number * 1_030_000);
    assert!(drops(&mut steady.by_ref().take(50)) < 44, "more than the burst is paid back");
    assert_eq!(drops(&mut steady), 0);
}

#[test]
fn standing_holds_in_a_group_as_in_a_total() {
    let rules = ["a", "b"].iter().zip(1..).map(|(name, port)| {
        format!("[rules.{name}]\nport = {port}\nrate = '100pps'\nparent = 'host'\n")
    });
    let mut engine =
        engine(&format!("[groups.host]\ntotal-rate = '5kpps'\n{}", String::from_iter(rules)));
    assert!(engine.warnings.iter().all(|it| !it.contains("total")), "{:?}", engine.warnings);
    let to = |port| move |source: Ipv4Addr, _: &mut Rng| udp(9, port).from(source);
    let clients = Flow {
        first: CLIENTS,
        sources: 100,
        is_random: false,
        pps: 1500.0,
        ..Flow::forged(0.0..8.0)
    };
    let flood = Flow { pps: 100_000.0, ..Flow::forged(3.0..8.0) };
    let [beside, apart, flood] =
        send(&mut engine, [(clients.clone(), &to(1)), (clients, &to(2)), (flood, &to(1))]);
    assert_kept("under the flooded rule", beside, 0.99);
    assert_kept("under the other", apart, 0.99);
    assert!((9000.0..11_000.0).contains(&flood[1]), "{flood:?}");
}

#[test]
fn a_total_in_another_unit_that_is_never_reached_changes_no_share() {
    for (outer, inner) in [("1000pps", "1gbit"), ("512kbit", "100kpps")] {
        let mut engine = engine(&format!(
            "[groups.outer]\ntotal-rate = '{outer}'\n[groups.inner]\ntotal-rate = '{inner}'\nparent = 'outer'
             [rules.a]\nport = 1\nparent = 'inner'\n[rules.b]\nport = 2\nparent = 'outer'"
        ));
        let to = |port| move |source: Ipv4Addr, _: &mut Rng| udp(9, port).from(source);
        let flow = Flow { pps: 5000.0, ..Flow::forged(0.0..4.0) };
        let [[_, a], [_, b]] = send(&mut engine, [(flow.clone(), &to(1)), (flow, &to(2))]);
        assert!(b > 1000.0 && (0.95..1.05).contains(&(a / b)), "{a} and {b} of {outer}");
    }
}

#[test]
fn a_broken_tree_or_plan_is_refused_by_name() {
    let deep =
        String::from_iter((1..=8).map(|it| format!("[groups.g{it}]\nparent = 'g{}'\n", it - 1)));
    let child =
        |name| format!("[rules.{name}]\nsource = '10.0.0.1'\nparent = 'a'\nmin-rate = '6mbit'\n");
    for (text, words) in [
        ("[groups.a]\nparent = 'b'\n[groups.b]\nparent = 'a'", ["group a", "circle"]),
        ("[groups.north]\n[rules.default]\nparent = 'nort'", ["rule default", "north"]),
        ("[rules.default]\nplan = 'home'", ["rule default", "no such plan"]),
        (&format!("[groups.g0]\n{deep}"), ["g8", "9 deep"]),
        (
            &format!("[groups.a]\ntotal-rate = '10mbit'\n{}{}", child("x"), child("y")),
            ["group a", "120%"],
        ),
        (&format!("[groups.a]\ntotal-rate = '10pps'\n{}", child("x")), ["rule x", "in packets"]),
        ("[groups.a]\nrate = '1pps'", ["policy.toml:2", "a group takes only"]),
        ("[plans.a]\nport = 53", ["policy.toml:2", "no matches"]),
        ("[rules.default]\nquota = '5Gb/month'", ["quota", "500GB/month"]),
        ("[rules.default]\nrate = '1pps'\nframing = 'docsis'", ["framing", "no bit rate"]),
    ] {
        assert_says(&format!("{:#}", policy(text).unwrap_err()), &words);
    }
}

#[test]
fn a_rule_has_its_plans_keys_but_for_its_own_and_shows_as_it_was_written() {
    let text = "[groups.\"t 1\"]\ntotal-rate = \"1gbit\"\n\n[plans.7]\nrate = \"1/day\"\nburst = 3\nshared = true\nparent = \"t 1\"\n\n\
        [rules.default]\n\n[rules.a]\nsource = \"10.0.0.0/30\"\nplan = \"7\"\n\n\
        [rules.b]\nsource = \"10.0.0.4/30\"\nplan = \"7\"\nburst = 1\nshared = false\n\n\
        [rules.c]\nsource = \"10.0.0.8/30\"\nplan = \"7\"\nrate = \"none\"\n\n\
        [rules.d]\nsource = \"10.0.0.12/30\"\nplan = \"7\"\nsuspended = true\n";
    assert_eq!(policy(text).unwrap().to_string(), text);
    let mut engine = engine(text);
    let verdicts = Vec::from_iter(
        (0..32).map(|it| judge(&mut engine, 0, &plain(format!("10.0.0.{}", it / 2)), 60).0),
    );
    let passes = verdicts.chunks(8).map(|it| it.iter().filter(|it| !it.is_drop()).count());
    assert_eq!((Vec::from_iter(passes), verdicts[31]), (vec![3, 4, 8, 0], Verdict::Suspended));
}

#[test]
fn tables_hold_groups_plans_and_the_rules_that_use_them() {
    let folder = Folder::new();
    folder
        .write("towers.csv", "\u{feff}Group;Parent;Total Rate\r\nup;;2 mbit\r\n\r\nnorth;up;\r\n");
    folder.write("plans.csv", "plan,rate\nhome,1mbit\n");
    let config = folder.write("policy.toml", "rule-files = ['towers.csv', 'plans.csv', { path = 'c.csv', defaults = { queue = 'auto' } }]");
    let capture = folder.write("in.pcap", pcap((0..9).map(|it| (it * 1000, plain("10.0.0.1")))));
    let replay = |rows: &str| {
        folder.write("c.csv", format!("rule,source,plan,parent,rate\n{rows}"));
        run(&format!("shaper replay {capture} --config {config} --json"))
    };
    let report = replay("a,10.0.0.1,home,north,\nb,10.0.0.2,none,,none\n").json();
    assert_eq!(packets(entry(&report["groups"], "name", "up")), [9, 0]);
    assert_eq!(entry(&report["groups"], "name", "north")["parent"], "up");
    replay("a,10.0.0.1,,north,\n").fails(2, &["row 2", "blank"]);
    replay("a,10.0.0.1,HOME,north,\n").fails(2, &["did you mean \"home\""]);
    folder.write("plans.csv", "plan,Notes,rate,remarks\nhome,\"old, cheap\",1mbit,\n");
    replay("a,10.0.0.1,home,north,\n").ok();
    folder.write("plans.csv", "plan,rate,upload\nhome,1mbit,\n");
    replay("a,10.0.0.1,home,north,\n").fails(2, &["column 3", "unknown key \"upload\""]);
}

#[test]
fn a_line_counts_its_own_headers_and_padding() {
    for (framing, small, large) in [
        ("link", 60, 1514),
        ("ip", 46, 1500),
        ("docsis", 64, 1518),
        ("ethernet", 84, 1538),
        ("pppoe", 92, 1546),
    ] {
        for (length, counted) in [(26, small), (1480, large)] {
            let mut engine = engine(&format!(
                "[rules.default]\nrate = '1kbit'\nburst = '{}B'\nframing = '{framing}'",
                200 * counted
            ));
            let frame = udp(1, 9).padded(length).from(OFFENDER).ethernet();
            let passes = (0..400)
                .filter(|_| !judge(&mut engine, 0, &frame, frame.len() as u32).0.is_drop())
                .count();
            assert_eq!(
                (passes, engine.report(0).counts.passed.bytes),
                (200, 200 * frame.len() as u64),
                "{framing}"
            );
        }
    }
}
