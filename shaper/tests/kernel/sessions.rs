//! No command cuts off the SSH session that it is typed in, unless it is told to.

use crate::support::frames::*;
use crate::support::*;

const CLIENT: &str = "10.9.0.5";

/// Runs a shell's line in a session from [`CLIENT`] to port 2222.
fn in_session(line: &str) -> Ran {
    let mut shell = command("sh -c");
    shell.arg(line.replace("shaper", SHAPER));
    shell.env("SSH_CONNECTION", format!("{CLIENT} 5000 10.7.0.2 2222"));
    finish(shell, b"")
}

/// How many of ten of the session's segments get through.
fn passing(lab: &Lab) -> usize {
    lab.passes_of(10, tcp(5000, 2222, ACK).from(CLIENT).ethernet())
}

#[track_caller]
fn assert_refused(lab: &Lab, line: &str) {
    let before = run("shaper show lab0").out;
    in_session(line).fails(2, &["10.9.0.5, the client of this SSH session", "--force"]);
    // An entry's time runs down meanwhile.
    let lasting = |shown: &str| {
        Vec::from_iter(shown.lines().map(|it| it.split(" for ").take(1).collect::<String>()))
    };
    assert_eq!(
        (lasting(&run("shaper show lab0").out), passing(lab)),
        (lasting(&before), 10),
        "{line}"
    );
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_command_that_would_cut_the_session_off_changes_nothing() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let policy = folder.write("policy.toml", "deny = '10.0.0.0/8'");
    let attaching = [
        format!("shaper attach lab0 --config {policy}"),
        format!("timeout 20 shaper serve lab0 --config {policy} --state {policy}.state"),
        "shaper attach lab0 --protocol tcp --drop".into(),
    ];
    attaching.iter().for_each(|line| assert_refused(&lab, line));
    ok("shaper attach lab0 --max-sources 1024");
    attaching.iter().for_each(|line| assert_refused(&lab, line));
    for line in [
        "shaper deny lab0 10.9.0.0/24",
        "shaper deny lab0 10.9.0.5 --for 1h",
        "echo 10.9.0.0-10.9.0.9 | shaper deny lab0 --list feed --replace --file -",
        // As under sudo, which drops the variable.
        "env -u SSH_CONNECTION -u SSH_CLIENT shaper deny lab0 10.9.0.5; exit $?",
        &format!("shaper apply lab0 {policy}"),
        &format!("shaper apply lab0 {policy} --check"),
        "shaper set lab0 --rule no --port 2222 --drop",
        "shaper set lab0 --rule no --destination 10.7.0.0/24 --tcp-flags psh --drop",
        "shaper set lab0 --rule no --port 2222 --rate 10/min",
    ] {
        assert_refused(&lab, line);
    }
    for harmless in [
        "deny lab0 10.9.1.0/24",
        "set lab0 --rule a --port 22 --drop",
        "set lab0 --rule b --protocol udp --drop",
        "set lab0 --rule c --destination 10.8.0.0/24 --drop",
        "set lab0 --rule d --port 2222 --syn --rate 10/min",
        "set lab0 --rule e --protocol tcp --drop --monitor",
        "set lab0 --group all --total-rate 1000pps",
        "set lab0 --parent all",
    ] {
        in_session(&format!("shaper {harmless}")).ok();
    }
    assert_refused(&lab, "shaper set lab0 --rule e --monitor=false");
    assert_refused(&lab, "shaper set lab0 --group all --total-rate 1/hour");
    ok("shaper set lab0 --parent none");

    in_session("shaper deny lab0 10.9.0.0/16 --force").ok();
    assert_eq!(passing(&lab), 0);
    in_session("shaper set lab0 --rule a --port 23").ok();
    in_session("shaper deny lab0 10.9.0.0/16 --remove").ok();
    in_session("shaper deny lab0 10.9.0.5 --trial 1h").ok();
    assert_eq!(passing(&lab), 0);
    in_session("shaper deny lab0 10.9.0.5").fails(2, &["--force"]);
    ok("shaper detach lab0");
}

#[test]
#[ignore = "needs root, iproute2"]
fn what_exempts_the_session_cannot_be_taken_away() {
    let lab = Lab::new();
    ok("shaper attach lab0 --max-sources 1024");
    for (block, unblock) in [
        ("deny lab0 10.9.0.0/16", "deny lab0 10.9.0.0/16 --remove"),
        ("deny lab0 10.9.0.0/16 --for 1h", "deny lab0 10.9.0.0/16 --remove"),
        ("set lab0 --rule no --protocol tcp --drop", "unset lab0 no"),
    ] {
        ok("shaper allow lab0 --list ops 10.9.0.5");
        in_session(&format!("shaper {block}")).ok();
        for loss in ["--remove 10.9.0.5", "--remove", "--replace 192.0.2.1", "10.9.0.5 --for 1h"] {
            assert_refused(&lab, &format!("shaper allow lab0 --list ops {loss}"));
        }
        ok("shaper allow lab0 --list ops 10.9.0.5 --for 1h");
        assert_refused(&lab, "shaper allow lab0 --list ops --remove");
        ok(&format!("shaper {unblock}"));
    }
    in_session("shaper allow lab0 --list ops --remove").ok();

    feed("shaper apply lab0 -", "allow = '10.9.0.5'").ok();
    in_session("shaper deny lab0 10.9.0.0/16").ok();
    for command in ["apply lab0 -", "attach lab0 --config -"] {
        assert_refused(&lab, &format!("echo '[rules.default]' | shaper {command}"));
    }
    ok("shaper deny lab0 10.9.0.0/16 --remove");
    let slow = "rules.default.rate = '1/min'\nrules.ssh.port = 2222";
    in_session(&format!("echo \"{slow}\" | shaper apply lab0 -")).ok();
    assert_refused(&lab, "shaper unset lab0 ssh");
}

#[test]
#[ignore = "needs root, iproute2"]
fn a_session_through_another_interface_stands_in_no_command_s_way() {
    let lab = Lab::new();
    ok("shaper attach lab0 --max-sources 1024");
    ok("ip tuntap add mgmt mode tap");
    ok("ip link set mgmt up");
    ok("ip route add 10.9.0.0/24 dev mgmt");
    // The answers leave through the other interface, but the session is to this one's address.
    ok("ip address add 10.7.0.2/32 dev lab0");
    assert_refused(&lab, "shaper deny lab0 10.0.0.0/8");
    ok("ip address delete 10.7.0.2/32 dev lab0");
    ok("ip address add 10.7.0.2/32 dev mgmt");
    in_session("shaper deny lab0 10.0.0.0/8").ok();
    assert_eq!(passing(&lab), 0);
}
