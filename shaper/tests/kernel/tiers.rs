//! Each set of features that can be loaded, and the change from one to another.

use std::time::Duration;

use fastrand::Rng;
use shaper::internals::{Engine, Flow, Mode, Record, clock};
use shaper_common::abi::{Direction, Tier};
use shaper_common::packet::Framing;

use crate::clocked::random_frame;
use crate::support::frames::*;
use crate::support::rig::Rig;
use crate::support::*;
use crate::trials::trial;

const MILLISECOND: u64 = 1_000_000;

/// A random policy that needs just this tier.
fn policy_for(tier: Tier, random: &mut Rng, may_queue: bool) -> String {
    let mut pick = |choices: &[&str]| format!("{}\n", random.choice(choices).unwrap());
    let rates = ["'20pps'", "'300/min'", "'90kbit'", "['50pps', '100kbit']", "'400pps'"];
    let mut bucket = || {
        let shape = pick(&["", "algorithm = 'leaky-bucket'", "ipv4-prefix = 30", "shared = true"]);
        format!("rate = {}out-rate = {}{shape}", pick(&rates), pick(&rates))
    };
    let [first, second, third] = [bucket(), bucket(), bucket()];
    let window = pick(&[
        "algorithm = 'fixed-window'\nwindow = '2s'",
        "algorithm = 'sliding-window'\nwindow = '1s'\nslots = 5",
    ]);
    let window = format!("rate = {}out-rate = '30pps'\n{window}", pick(&rates));
    let ban = pick(&["", "ban-after = 8\nban-for = '700ms'"]);
    let mut total = || {
        let total = pick(&["total-rate = '150pps'", "total-rate = '9kpps'"]);
        let more = pick(&["", "subnet-rate = '90pps'", "out-total-rate = '70pps'"]);
        format!("rate = {}out-rate = '99pps'\n{total}{more}", pick(&rates))
    };
    let [total, other_total] = [total(), total()];
    let detail = pick(&["length = '200-300'", "source-port = 1", "ttl = 64", "tcp-flags = 'ack'"]);
    let action = pick(&["drop = true", "rate = '10pps'", "rate = '10pps'\nmonitor = true"]);
    let queue = if may_queue { "algorithm = 'leaky-bucket'\nqueue = '400ms'\n" } else { "" };
    // Past a few thousand prefixes, the lists have a finer filter.
    let far = (0..random.choice([0, 9000]).unwrap())
        .map(|n| format!(", '{}.{}.0.1'", 20 + n / 256, n % 256));
    let lists =
        format!("deny = ['10.0.1.5'{}]\nallow = ['2001:db8:4::/48']\n", String::from_iter(far));
    let subscribers = String::from_iter((0..120).map(|n| {
        let plan = [&second, &third][n % 2];
        format!("[rules.c{n}]\nsource = ['10.0.0.{n}', '2001:db8:{}::/56']\n{plan}", 2 * n + 1)
    }));
    let (default, dns, odd) =
        ("[rules.default]\n", "[rules.dns]\nport = 53\n", "[rules.odd]\nport = 54\n");
    match tier {
        Tier::Bucket => format!("{default}{first}"),
        Tier::Listed => format!("{lists}{default}{window}{ban}"),
        Tier::Ports => format!("{lists}{default}{first}{dns}{window}{ban}{odd}{detail}{action}"),
        Tier::Subscribers => format!("{lists}{default}{first}{dns}{second}{subscribers}"),
        Tier::Network => format!(
            "{lists}[groups.up]\ntotal-rate = '900kbit'\n[groups.wide]\ntotal-rate = '9gbit'\n[groups.a]\nparent = 'up'\nout-total-rate = '50pps'\n\
             {default}parent = 'a'\n{dns}{second}parent = 'wide'\n{}",
            subscribers.replace("\nsource", "\nparent = 'up'\nsource")
        ),
        Tier::Guests => format!(
            "{lists}{default}rate = '300pps'\nout-rate = '80pps'\nper = 'interface'\n{dns}{second}"
        ),
        Tier::Guarded => format!("{lists}{default}{total}{dns}{other_total}"),
        Tier::Server => format!(
            "{lists}{default}{total}pass-replies = true\n{dns}{other_total}{ban}dns-truncate = true\n{odd}{detail}except = '10.0.0.2/31'\ndrop = true\n\
             [rules.syn]\nsyn = true\nport = 53\ntotal-rate = '20pps'\nsyn-cookies = true\n"
        ),
        Tier::Line => format!(
            "{lists}{default}rate = '40pps'\nout-rate = '40pps'\ntotal-rate = '300kbit'\nframing = 'pppoe'\n{queue}"
        ),
        Tier::Whole => format!(
            "{lists}{default}{total}warm-up = '2s'\n{dns}{window}{ban}{odd}{detail}{action}except = '10.0.0.2'\n{subscribers}\
             [rules.wide]\nsource = '10.0.0.0/8'\nport = 52\nexcept = '10.0.1.3'\nrate = '9pps'\n\
             [groups.g]\ntotal-rate = '200kbit'\n[rules.web]\nport = 52\nparent = 'g'\nframing = 'ip'\n{}",
            if may_queue { "queue = 'auto'" } else { "" }
        ),
    }
}

/// Gives the kernel and a replay the same frames, both ways.
fn compare(tier: Tier, mode: Mode, seed: u64) {
    let tick_ns = clock::clocks().tick_ns;
    let (mut rig, mut random) = (Rig::with_tick(mode, tick_ns as u32), Rng::with_seed(seed));
    let text = policy_for(tier, &mut random, mode == Mode::Tc);
    let mut engine = Engine::on_machine(&rig.apply(&text), Rig::CAPACITY, 1, tick_ns).unwrap();
    let shown = &text[text.find("[rules").unwrap()..text.find("[rules.c2]").unwrap_or(text.len())];
    assert_eq!(rig.tier(), tier, "{shown}");
    // Both clocks start on a whole stamp and a whole tick.
    let (mut time, offset) = (tick_ns << 26, clock::clocks().unix_offset_ns);
    let mut fates = [0; 2];
    for number in 0..6000 {
        let mut frame = random_frame(&mut random);
        let direction = if random.u8(..4) == 0 { Direction::Out } else { Direction::In };
        if direction == Direction::Out {
            let to = format!("10.0.0.{}", random.u8(..6));
            frame = udp(random.u16(52..55), 1).from("192.0.2.1").to(to).ethernet();
        }
        let passes = match direction {
            Direction::In => rig.passes(time, &frame),
            Direction::Out => rig.lets_out(time, &frame),
        };
        let (at, length) = (Some(Duration::from_nanos(time + offset)), frame.len() as u32);
        let record = Record { time: at, framing: Framing::Ethernet, length, data: &frame };
        let verdict = engine.judge_going(direction, &record).verdict;
        assert_eq!(
            passes,
            !verdict.is_drop(),
            "frame {number} of seed {seed} in {mode} mode, {frame:02x?}, under:\n{shown}"
        );
        fates[usize::from(passes)] += 1;
        // Most share a tick, and so take the quick path, which a replay never does. They keep clear of
        // the edges of slots.
        if random.u8(..3) == 0 {
            time += 2 * MILLISECOND - (time + offset + MILLISECOND / 2) % MILLISECOND;
        }
    }
    assert!(fates[1] > 20, "{fates:?} under:\n{shown}");
    let counts = [rig.store.report(0).unwrap(), engine.report(0)].map(|report| {
        let report = serde_json::to_value(report).unwrap();
        let rules = report["rules"].as_array().unwrap().iter();
        Vec::from_iter(rules.map(|it| {
            ["name", "passed", "drop_reasons", "would_drop"].map(|key| it[key].to_string())
        }))
    });
    assert_eq!(counts[0], counts[1], "seed {seed} under:\n{shown}");
}

#[test]
#[ignore = "needs root"]
fn every_tier_gives_the_verdicts_of_a_replay() {
    let _lab = Lab::new();
    for seed in 0..rounds(3) as u64 {
        for (tier, number) in Tier::ALL.into_iter().zip(0..) {
            compare(tier, Mode::Native, 100 * seed + number);
            compare(tier, Mode::Tc, 100 * seed + 50 + number);
        }
    }
}

/// `cargo xtask lint` runs this.
#[test]
#[ignore = "needs root"]
fn every_tier_is_verified_within_its_budget() {
    /// A tenth or more above what Linux 6.1 takes, which gives up at a million.
    const BUDGETS: [u32; 10] =
        [95_000, 105_000, 130_000, 150_000, 170_000, 115_000, 125_000, 210_000, 125_000, 300_000];
    let _lab = Lab::new();
    let is_over = |&(tier, budget): &(Tier, u32)| {
        let mut rig = Rig::new(Mode::Tc);
        rig.apply(&policy_for(tier, &mut Rng::with_seed(1), true));
        let (counts @ [xdp, tc, out], name) = (rig.verified(), rig.tier().name());
        measured(format!(
            "{name:12}{xdp:7} in XDP, {tc:6} in tc and {out:6} going out, of {budget}"
        ));
        assert_eq!(rig.tier(), tier);
        counts.iter().any(|&count| count > budget)
    };
    assert_eq!(Vec::from_iter(Tier::ALL.into_iter().zip(BUDGETS).filter(is_over)), []);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_change_of_program_leaves_no_gap_and_keeps_allowances_bans_and_counts() {
    for mode in ["native", "tc"] {
        let lab = Lab::new();
        ok(&format!("shaper attach lab0 --mode {mode} --max-sources 1024 --rate 1/day --burst 3"));
        let mut programs = vec![lab.traces()];
        let mut change = |line: &str| {
            ok(line);
            assert_ne!(programs.last(), Some(&lab.traces()), "{line} kept the program");
            programs.push(lab.traces());
        };
        let flows = [Flow::flood(OFFENDER, 0.0..0.2), Flow::flood(BYSTANDER, 0.0..0.2)];
        let ([offender, bystander], _) = lab.during(flows, || {
            eventually("both have spent their burst", || packets(&lab.stats())[0] == 6);
            change("shaper deny lab0 192.0.2.9");
            change("shaper set lab0 --total-rate 100kpps");
            change("shaper set lab0 --ban-after 10 --ban-for 1h");
            eventually("both are banned", || lab.stats()["bans"].as_array().unwrap().len() == 2);
            change("shaper set lab0 --total-rate none");
            change(&format!(
                "shaper set lab0 --rule dns --port 53 --total-rate 9pps --warm-up 5s {}",
                trial()
            ));
            eventually("the trial is undone", || !ok("shaper show lab0").contains("dns"));
            change("shaper set lab0 --rule dns --port 53 --rate 9pps");
        });
        assert_eq!([offender[1], bystander[1]], [3, 3], "in {mode} mode");
        let stats = lab.stats();
        assert_eq!(packets(&stats), [6, offender[0] + bystander[0] - 6]);
        assert_eq!(stats["bans"].as_array().unwrap().len(), 2);
    }
}
