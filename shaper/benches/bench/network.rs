//! A large network's tree, and how much its queues can carry.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Instant;

use shaper::internals::{Attachment, pin_to_cpu};
use shaper_common::abi::Direction;

use crate::cost::decider;
use crate::rig::{FIRST_SOURCE, Rig, STRIDE};
use crate::support::frames::*;
use crate::support::router::Host;
use crate::support::*;
use crate::{heading, median};

const SUBSCRIBERS: u32 = 20_000;
const TOWERS: u32 = 479;
const SITES: u32 = 20;

fn policy(has_groups: bool) -> String {
    let mut text =
        "[plans.home]\nshared = true\nrate = '100gbit'\nout-rate = '100gbit'\n".to_owned();
    let totals = "total-rate = '1tbit'\nout-total-rate = '1tbit'\n";
    if has_groups {
        text += &format!("[groups.uplink]\n{totals}");
        text.extend((0..SITES).map(|it| format!("[groups.s{it}]\nparent = 'uplink'\n{totals}")));
        text.extend(
            (0..TOWERS).map(|it| format!("[groups.t{it}]\nparent = 's{}'\n{totals}", it % SITES)),
        );
    }
    for number in 0..SUBSCRIBERS {
        let address = Ipv4Addr::from_bits(FIRST_SOURCE + number * STRIDE);
        text += &format!("[rules.c{number}]\nsource = '{address}'\nplan = 'home'\n");
        text.extend(has_groups.then(|| format!("parent = 't{}'\n", number % TOWERS)));
    }
    text
}

pub fn run() {
    let (_lab, mut rig) = (Lab::new(), Rig::load());
    ok("ip tuntap add lab1 mode tap");
    heading("20,000 subscribers", &["Groups", "`apply`, s", "kernel MB", "ns a frame"]);
    let sides = [("lab0", false), ("lab1", true)].map(|(name, has_groups)| {
        ok(&format!("shaper attach {name} --mode generic"));
        let (text, start) = (policy(has_groups), Instant::now());
        feed(&format!("shaper apply {name} -"), text).ok();
        (
            start.elapsed().as_secs_f64(),
            Attachment::open(name).unwrap().store.meters().memory().unwrap(),
            decider(name, Direction::In),
        )
    });
    let (frame, floor) = (tcp(40_000, 443, ACK).from("11.0.0.0").ethernet(), rig.fd("bare_drop"));
    let mut time = |target| rig.time((Direction::In, target), &frame, SUBSCRIBERS, 1);
    let rounds =
        Vec::from_iter((0..11).map(|_| sides.each_ref().map(|it| time(&it.2) - time(&floor))));
    let counted = crate::support::run("shaper stats lab1 --json").json();
    assert_eq!(packets(entry(&counted["groups"], "name", "uplink")), [11 << 20, 0]);
    for (side, (name, (seconds, bytes, _))) in
        ["none", "500, three deep"].iter().zip(&sides).enumerate()
    {
        let cost = median(rounds.iter().map(|round| round[side]));
        println!("| {name} | {seconds:.2} | {:.0} | {cost:.1} |", *bytes as f64 / 1e6);
    }
}

/// Sources are random, and so nearly all on no list.
pub fn run_countries() {
    let (_lab, folder, mut rig) = (Lab::new(), Folder::new(), Rig::load());
    let list = folder.write("country.txt", crate::addresses(250_000).replace('\n', "/24\n"));
    let policies = [
        format!("deny-files = '{list}'"),
        format!("[rules.unwanted]\ndrop = true\nsource-files = '{list}'"),
        format!("[rules.home]\nport = 443\nrate = '1kpps'\nsource-files = '{list}'"),
        format!("[rules.abroad]\nport = 22\ndrop = true\nexcept-files = '{list}'"),
    ];
    let programs = [0, 1, 2, 3].map(|it| {
        ok(&format!("ip tuntap add tap{it} mode tap"));
        feed(
            &format!("shaper attach tap{it} --mode generic --config -"),
            format!("{}\n[rules.default]\nrate = '1kpps'", policies[it]),
        )
        .ok();
        decider(&format!("tap{it}"), Direction::In)
    });
    heading(
        "Nanoseconds a frame, with 250,000 prefixes",
        &[
            "Frames",
            "`deny-files`",
            "`source-files` with `drop`",
            "with a port and a rate",
            "`except-files` on port 22",
        ],
    );
    for port in [443, 22] {
        let (frame, floor) =
            (tcp(40_000, port, ACK).from("11.0.0.0").ethernet(), rig.fd("bare_drop"));
        let mut time = |target| rig.time((Direction::In, target), &frame, 3_000_000_000, 1);
        let rounds =
            Vec::from_iter((0..9).map(|_| programs.each_ref().map(|it| time(it) - time(&floor))));
        let [deny, drop, source, except] =
            [0, 1, 2, 3].map(|it| median(rounds.iter().map(|round| round[it])));
        println!("| to port {port} | {deny:.0} | {drop:.0} | {source:.0} | {except:.0} |");
    }
}

/// The packets a second that reach 32 subscribers, from senders on so many CPUs. They come in runs of 16 for each.
/// It also gives the share that shaper has delayed.
fn carried(is_shaper: bool, cpus: usize, plan_kbit: u64) -> [f64; 2] {
    const SECONDS: f64 = 1.5;
    let (_lab, subscribers, server) = (Lab::new(), Host::behind(1), Host::behind(2));
    let hosts = Vec::from_iter((10..42).map(|it| Ipv4Addr::new(10, 0, 1, it)));
    subscribers
        .run(|| hosts.iter().for_each(|it| drop(ok(&format!("ip address add {it}/24 dev far0")))));
    let _sink = subscribers.run(|| UdpSocket::bind("0.0.0.0:9").unwrap());
    if is_shaper {
        let rules = hosts.iter().map(|it| format!("[rules.'{it}']\nsource = '{it}'\nplan = 'p'\n"));
        let head = format!(
            "[groups.g]\nout-total-rate = '900gbit'\n[plans.p]\nparent = 'g'\nout-rate = '{plan_kbit}kbit'\nqueue = 'auto'\n"
        );
        feed(
            "shaper attach veth1 --mode tc --max-sources 4096 --config -",
            head + &String::from_iter(rules),
        )
        .ok();
    } else {
        let classes = hosts.iter().zip(10..).map(|(host, it)| {
            format!(
                "class add dev veth1 parent 1:1 classid 1:{it} htb rate {plan_kbit}kbit quantum 1514
                 qdisc add dev veth1 parent 1:{it} cake\nfilter add dev veth1 parent 1: protocol ip u32 match ip dst {host} flowid 1:{it}\n"
            )
        });
        let head = "qdisc add dev veth1 root handle 1: htb\nclass add dev veth1 parent 1: classid 1:1 htb rate 900gbit quantum 1514\n";
        feed("tc -batch -", head.to_owned() + &String::from_iter(classes)).ok();
    }
    let arrived = || {
        subscribers.run(|| {
            crate::support::run("ip -j -s link show far0").json()[0]["stats64"]["rx"]["packets"]
                .as_f64()
                .unwrap()
        })
    };
    let (before, start) = (arrived(), Instant::now());
    let send = |cpu| {
        let socket = server.run(|| UdpSocket::bind("0.0.0.0:0").unwrap());
        pin_to_cpu(cpu).unwrap();
        let own = hosts.iter().skip(cpu).step_by(cpus).flat_map(|host| [host; 16]);
        let turns = own.cycle().take_while(|_| start.elapsed().as_secs_f64() < SECONDS);
        turns.for_each(|&host| drop(socket.send_to(&[0; 1400], (host, 9))));
    };
    std::thread::scope(|scope| (0..cpus).for_each(|cpu| drop(scope.spawn(move || send(cpu)))));
    let rate = (arrived() - before) / SECONDS;
    if !is_shaper {
        return [rate, 0.0];
    }
    let counts = &crate::support::run("shaper stats veth1 --json").json()["out"];
    let [delayed, passed] = ["delayed", "passed"].map(|it| counts[it]["packets"].as_f64().unwrap());
    [rate, delayed / passed]
}

pub fn run_queues() {
    heading(
        "Packets a second through queues",
        &["CPUs", "frames that wait", "shaper", "HTB + CAKE"],
    );
    for cpus in [1, 2] {
        let row = |plan_kbit| {
            let rounds = [(); 7].map(|()| [true, false].map(|it| carried(it, cpus, plan_kbit)));
            let [ours, theirs] = [0, 1].map(|side| median(rounds.iter().map(|it| it[side][0])));
            let waiting = 100.0 * median(rounds.iter().map(|it| it[0][1]));
            println!("| {cpus} | {waiting:.0}% | {ours:.0} | {theirs:.0} |");
            ours.max(theirs)
        };
        // With plans of twice what a subscriber then got, most of each run has to wait.
        let unbound = row(10_000_000);
        row((2.0 * unbound / 32.0 * 1442.0 * 8.0 / 1000.0) as u64);
    }
}
