//! `top` in a real terminal, and `capture` through tshark.

use shaper::internals::Flow;

use crate::support::frames::plain;
use crate::support::terminal::Terminal;
use crate::support::*;

#[test]
#[ignore = "needs root, iproute2, tmux, a steady clock"]
fn top_shows_filters_denies_resizes_and_restores_the_terminal() {
    let lab = Lab::new();
    ok("shaper attach lab0 --rate 1000pps");
    let flows =
        [Flow::steady(OFFENDER, 50_000.0, 0.0..1.0), Flow::steady(BYSTANDER, 100.0, 0.0..1.0)];
    lab.during(flows, || {
        let terminal = Terminal::open(
            "before=$(stty -g); shaper top lab0; [ $(stty -g) = $before ] && echo restored",
        );
        let screen =
            terminal.after("", &["passed", "dropped", "█", "default", "198.51.100.7", "q quit"]);
        assert!(screen.find("198.51.100.66") < screen.find("198.51.100.7"));
        terminal.after("s", &["▼DROPPED"]);
        terminal.after("p", &["PAUSED"]);
        assert!(
            !terminal.after("/ 0.7 Enter", &["SOURCE /0.7", "q quit"]).contains("198.51.100.66")
        );
        terminal.after("a", &["allow 198.51.100.7", "y/n"]);
        terminal.after("n", &["Nothing changed"]);
        terminal.after("Escape", &["198.51.100.66"]);
        terminal.after("p d y", &["Undo with"]);
        assert!(ok("shaper show lab0").ends_with("# deny 198.51.100.66\n"));
        for size in ["-x 10 -y 3", "-x 120 -y 40"] {
            terminal.tmux(&format!("resize-window {size}"));
            sleep(0.5);
        }
        assert!(
            terminal.after("Down", &["q quit"]).lines().any(|line| line.chars().count() == 120)
        );
        assert!(!terminal.after("q", &["restored"]).contains("DROPPED"));
    });
}

#[test]
#[ignore = "needs root, iproute2, tmux"]
fn top_turns_to_what_goes_out() {
    let lab = Lab::new();
    lab.open_the_way_out();
    ok("shaper attach lab0 --out-rate 1/day");
    let terminal = Terminal::open("shaper top lab0");
    terminal.after("", &["COMING IN"]);
    terminal.after("o", &["GOING OUT"]);
    eventually("the far party has a row", || {
        lab.sends(9, 1, OFFENDER);
        terminal.after("", &[]).contains("198.51.100.66")
    });
}

#[test]
#[ignore = "needs root, iproute2, tmux"]
fn two_hundred_subscribers_fit_a_screen_and_a_pipe_gets_them_all() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let plans = |rate: &str| {
        let rows: String = (0..200).map(|n| format!("c-{n},100.64.0.{n},{rate}\n")).collect();
        folder.write("plans.csv", format!("rule,source,rate\n{rows}"))
    };
    let policy = folder.write("policy.toml", "rule-files = 'plans.csv'");
    plans("20mbit");
    ok(&format!("shaper attach lab0 --config {policy}"));
    lab.passes([plain("100.64.0.77")]);
    plans("50mbit");
    assert!(ok(&format!("shaper apply lab0 {policy} --check")).contains("[rules.c-199]"));
    assert!(ok("shaper stats lab0").contains("c-199"));

    let change = "changed 200 rules (c-0, c-1, c-10, …): rate from \"20mbit\" to \"50mbit\"";
    Terminal::open(&format!("shaper apply lab0 {policy}; shaper stats lab0"))
        .after("", &[change, "c-77", "(203 idle)", "finished"]);
}

#[test]
#[ignore = "needs root, iproute2, tmux, a steady clock"]
fn a_trial_is_undone_after_its_terminal_is_killed() {
    let lab = Lab::new();
    lab.passes([plain(OFFENDER)]);
    let before = lab.traces();
    Terminal::open("shaper attach lab0 --rate 1/day --trial 3s").after("", &["finished"]);
    let left = lab.stats()["trial_ends_in"].as_f64().unwrap();
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 5);
    sleep(left + 0.02);
    assert_eq!(lab.passes_of(9, plain(OFFENDER)), 9);
    eventually("the program is gone", || lab.traces() == before);
}

#[test]
#[ignore = "needs root, iproute2, tshark, a steady clock"]
fn tshark_reads_each_captured_frame_s_rule_and_reason() {
    for mode in lab::MODES {
        let (lab, folder) = (Lab::new(), Folder::new());
        ok(&format!("shaper attach lab0 --mode {mode} --rule web --rate 1/day --burst 1"));
        ok("shaper deny lab0 2001:db8::/32");
        let capture = Background::start(&format!(
            "shaper capture lab0 -w {} --count 2",
            folder.path("drops")
        ))
        .ready();
        sleep(0.05);
        lab.passes([
            plain(OFFENDER),
            plain(OFFENDER),
            frames::udp(1, 9).padded(3000).from("2001:db8::1").ethernet(),
        ]);
        capture.wait().ok();
        let fields = ok(&format!(
            "tshark -n -r {} -T fields -e frame.len -e _ws.col.Source -e frame.comment",
            folder.path("drops")
        ));
        assert_eq!(
            fields,
            "60\t198.51.100.66\trule=web reason=source_rate\n3054\t2001:db8::1\trule=deny reason=denied\n"
        );
    }
}

#[test]
#[ignore = "needs root, iproute2, tmux"]
fn top_names_a_flood_and_ends_with_its_terminal() {
    let lab = Lab::new();
    ok("ip link property add dev lab0 altname hung-up");
    ok("shaper attach lab0 --total-rate 100pps");
    let terminal = Terminal::open("shaper top hung-up");
    lab.during([Flow { pps: 2000.0, ..Flow::forged(0.0..0.5) }], || {
        terminal.after("", &["is over its total", "the flood: protocol udp", "SOURCE", "q quit"]);
    });
    drop(terminal);
    let command_lines = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        processes.filter_map(|it| std::fs::read(it.path().join("cmdline")).ok())
    };
    eventually("top has ended", || command_lines().all(|line| !line.ends_with(b"top\0hung-up\0")));
}
