//! Trying a limit, with `monitor` or on trial, opens no gate and leaves nothing behind.

use crate::support::frames::{plain, udp};
use crate::support::*;
use crate::trials::{kill_helpers, trial};

const ATTACH: &str = "shaper attach lab0 --max-sources 1024";

#[test]
#[ignore = "needs root, iproute2"]
fn a_monitored_rule_counts_and_its_frames_still_meet_their_limit() {
    for mode in ["native", "tc"] {
        let lab = Lab::new();
        let query = |source: &str| udp(1, 53).from(source).ethernet();
        ok(&format!("{ATTACH} --mode {mode} --rate 1/day --burst 7"));
        ok("shaper set lab0 --rule dns --port 53 --rate 1/day --burst 2 --monitor");
        assert_eq!(lab.passes_of(50, query("10.0.0.1")), 7);
        let stats = lab.stats();
        assert_eq!(entry(&stats["rules"], "name", "dns")["would_drop"]["packets"], 48);
        assert_eq!(packets(&stats), [7, 43]);

        // Only one rule counts a frame so, and `why` looks past it.
        let second = run("shaper set lab0 --rule more --port 53 --rate 5pps --monitor");
        assert_says(&second.err, &["rule more can never take a frame"]);
        ok("shaper set lab0 --source 10.0.0.1 --rate 1pps --monitor");
        assert_says(&ok("shaper why lab0 10.0.0.1"), &["has lost 43 packets"]);

        // On the rule that was limiting them, it lifts the limit.
        ok("shaper set lab0 --monitor");
        assert_eq!(lab.passes_of(50, query("10.0.0.2")), 50);
    }
}

#[test]
#[ignore = "needs root, iproute2"]
fn bans_that_were_only_monitored_never_bite() {
    let lab = Lab::new();
    ok(&format!("{ATTACH} --rate 100pps --burst 2 --ban-after 5 --ban-for 1h --monitor"));
    assert_eq!(lab.passes_of(500, plain(OFFENDER)), 500);
    assert_eq!(lab.stats()["bans"].as_array().unwrap().len(), 1);
    ok("shaper set lab0 --monitor=false");
    sleep(0.1);
    assert_eq!(lab.passes_of(1, plain(OFFENDER)), 1);
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn a_ban_made_on_trial_ends_with_it_and_stays_if_it_is_confirmed() {
    const BANNING: &str = "shaper set lab0 --rate 5pps --ban-after 20 --ban-for 1h";
    let lab = Lab::new();
    ok(&format!("{ATTACH} --rate 1000pps"));
    ok(&format!("{BANNING} {}", trial()));
    lab.passes_of(100, plain(OFFENDER));
    assert_eq!(lab.stats()["bans"].as_array().unwrap().len(), 1);
    // No process is left to tidy up.
    kill_helpers();
    sleep(lab.stats()["trial_ends_in"].as_f64().unwrap_or(0.0) + 0.2);
    assert_eq!(lab.passes_of(3, plain(OFFENDER)), 3);

    ok(&format!("{BANNING} --trial 1h"));
    lab.passes_of(100, plain(BYSTANDER));
    ok("shaper confirm lab0");
    sleep(0.5);
    assert_eq!([OFFENDER, BYSTANDER].map(|it| lab.passes_of(1, plain(it))), [1, 0]);
}
