//! `serve`.

use std::net::TcpStream;
use std::os::unix::fs::symlink;

use nix::sys::signal::{SIGHUP, SIGTERM};

use crate::support::frames::plain;
use crate::support::service::*;
use crate::support::*;

#[test]
#[ignore = "needs root"]
fn serve_follows_its_files_and_keeps_the_last_good_policy() {
    let _lab = Lab::new();
    let (folder, policy) = (Folder::new(), |rate: &str| {
        format!("deny-files = ['drop.txt']\n[rules.default]\nrate = '{rate}'")
    });
    // As Kubernetes lays a ConfigMap out.
    for (version, rate) in [("v1", "1pps"), ("v2", "2pps")] {
        std::fs::create_dir(folder.path(version)).unwrap();
        folder.write(&format!("{version}/policy.toml"), policy(rate));
    }
    symlink("v1", folder.path("..data")).unwrap();
    symlink("..data/policy.toml", folder.path("policy.toml")).unwrap();
    folder.write("drop.txt", "10.0.0.1");
    let server =
        Background::start(&format!("shaper serve lab0 --config {}", folder.path("policy.toml")));
    until_shown("lab0", "1pps");

    symlink("v2", folder.path("..next")).unwrap();
    std::fs::rename(folder.path("..next"), folder.path("..data")).unwrap();
    until_shown("lab0", "2pps");
    std::fs::rename(folder.write("saved", policy("3pps")), folder.path("policy.toml")).unwrap();
    until_shown("lab0", "3pps");
    folder.write("drop.txt", "10.0.0.2");
    until_shown("lab0", "10.0.0.2");

    folder.write("policy.toml", policy("fast"));
    until_metrics_say("shaper_config_last_reload_successful 0");
    assert_says(&ok("shaper show lab0"), &["3pps"]);
    folder.write("policy.toml", policy("4pps"));
    until_metrics_say("shaper_config_last_reload_successful 1");
    server.signal(SIGHUP);
    server.signal(SIGTERM);
    assert_says(&server.wait().err, &["policy.toml:3", "the last good policy stays"]);
    assert_says(&ok("shaper show lab0"), &["4pps"]);
}

#[test]
#[ignore = "needs root, iproute2"]
fn serve_refuses_a_bad_file_at_its_start() {
    let lab = Lab::new();
    let (folder, before) = (Folder::new(), lab.traces());
    for (rule, cause) in [
        ("rate = 'fast'", "policy.toml:2"),
        ("rate = '1/min'\nalgorithm = 'leaky-bucket'\nqueue = 100", "an hour at most"),
    ] {
        let path = folder.write("policy.toml", format!("[rules.default]\n{rule}"));
        run(&format!("shaper serve lab0 --config {path}")).fails(2, &[cause]);
    }
    assert_eq!(lab.traces(), before);
}

#[test]
#[ignore = "needs root, iproute2"]
fn serve_attaches_again_to_an_interface_that_comes_back() {
    let _lab = Lab::new();
    let folder = Folder::new();
    ok("ip tuntap add wan mode tap");
    ok("shaper attach wan");
    ok("ip link delete wan");
    ok("ip tuntap add wan mode tap");
    run("shaper stats wan").fails(1, &["not attached"]);

    let _server = Background::start(&format!(
        "shaper serve wan --config {}",
        folder.write("policy.toml", "[rules.default]\nrate = '7pps'")
    ));
    eventually("it is healthy", || get(9469, "/healthz") == Some((200, "ok\n".into())));
    ok("ip link delete wan");
    until_metrics_say("shaper_attached{interface=\"wan\"} 0");
    assert_eq!(get(9469, "/healthz").unwrap().0, 503);
    ok("ip tuntap add wan mode tap");
    until_shown("wan", "7pps");
}

#[test]
#[ignore = "needs root, iproute2"]
fn idle_clients_do_not_stall_a_scrape_and_names_stay_text() {
    let lab = Lab::new();
    let name = "a\"b\\c\u{1b}[0m";
    ok(&format!("ip tuntap add {name} mode tap"));
    assert!(
        !ok(&format!("shaper attach {name}")).contains('\u{1b}')
            && !ok(&format!("shaper stats {name}")).contains('\u{1b}')
    );
    let rules: String = (0..300)
        .map(|n| format!("[rules.r{n}]\nsource = '10.1.{}.{}'\n", n / 256, n % 256))
        .collect();
    let more = "[rules.'Café {x}, #1']\nsource = '::1'\n[rules.'a\"b\\c']\nsource = '::2'\n[rules.default]\nrate = '1/day'";
    feed("shaper attach lab0 --config -", rules + more).ok();
    assert_eq!(feed("shaper apply lab0 -", ok("shaper show lab0")).ok(), "");
    lab.passes_of(8, plain(OFFENDER));

    let _server = Background::start("shaper serve").ready();
    let _idle: Vec<_> = (0..400).map(|_| TcpStream::connect("127.0.0.1:9469").unwrap()).collect();
    let (status, page) = get(9469, "/metrics").unwrap();
    assert_says(
        &page,
        &[
            "shaper_dropped_packets_total{interface=\"lab0\",reason=\"source_rate\"} 3\n",
            "shaper_rule_passed_packets_total{interface=\"lab0\",rule=\"Café {x}, #1\"} 0\n",
            r#"shaper_attached{interface="a\"b\\c"#,
        ],
    );
    // A hundred of the rules have series, and no source has.
    assert!(status == 200 && page.lines().count() < 2000 && !page.contains("198.51"));
}
