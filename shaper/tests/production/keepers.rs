//! `serve` and fail2ban, which keep entries in force when an interface loses them.

use std::io::Write;

use nix::sys::signal::SIGTERM;

use crate::support::frames::plain;
use crate::support::*;
use crate::{packaging, read};

fn shows(device: &str, text: &str) -> bool {
    run(&format!("shaper show {device}")).out.contains(text)
}

#[test]
#[ignore = "needs root, iproute2, a steady clock"]
fn serve_puts_entries_back_and_keeps_a_list_whose_file_is_emptied() {
    let lab = Lab::new();
    let folder = Folder::new();
    folder.write("drop.txt", "10.0.0.5\n");
    ok("ip tuntap add wan mode tap");
    let policy = folder.write("policy.toml", "deny-files = ['drop.txt']");
    let server = Background::start(&format!("shaper serve lab0 wan --config {policy}"));
    eventually("it is healthy", || get(9469, "/healthz").is_some_and(|(status, _)| status == 200));
    for device in ["lab0", "wan"] {
        ok(&format!("shaper deny {device} 10.0.0.0/30 --list feed"));
        ok(&format!("shaper allow {device} 10.0.0.1"));
        ok(&format!("shaper deny {device} 10.0.0.6 --for 1h"));
        ok(&format!("shaper attach {device} --max-sources 1024"));
        sleep(0.6);
    }
    ok("shaper deny lab0 10.0.0.8 --trial 1h");
    // The last of them is made just before the program goes.
    ok("shaper deny lab0 10.0.0.7");
    ok("ip link set lab0 xdp off");
    ok("ip link delete wan");
    ok("ip tuntap add wan mode tap");
    eventually("both are attached", || shows("lab0", "10.0.0.5") && shows("wan", "10.0.0.5"));
    assert_eq!(
        [1, 2, 5, 6, 7, 8].map(|n| lab.passes([plain(format!("10.0.0.{n}"))])),
        [1, 0, 0, 0, 0, 1]
    );
    assert_says(
        &ok("shaper show wan"),
        &["# allow 10.0.0.1\n", "# deny 10.0.0.0/30 in list feed\n", "# deny 10.0.0.6 for 59m"],
    );

    folder.write("drop.txt", "");
    eventually("the reload fails", || {
        get(9469, "/metrics").is_some_and(|(_, page)| page.contains("reload_successful 0\n"))
    });
    assert_eq!(lab.passes([plain("10.0.0.5")]), 0);
    server.signal(SIGTERM);
    assert_says(&server.wait().err, &["drop.txt is empty"]);
}

#[test]
#[ignore = "needs root, iproute2, fail2ban-server"]
fn fail2ban_bans_unbans_and_notices_that_its_entries_are_gone() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let server = ok("which fail2ban-server").trim().to_owned();
    let here = folder.path("");
    for name in ["action.d", "filter.d"] {
        std::fs::create_dir(folder.path(name)).unwrap();
    }
    folder.write("action.d/shaper.conf", read(&packaging("fail2ban/shaper.conf")));
    folder.write(
        "filter.d/door.conf",
        "[Definition]\nfailregex = knock from <ADDR>\ndatepattern = {NONE}\n",
    );
    folder.write(
        "fail2ban.conf",
        format!("[Definition]\nloglevel = INFO\nlogtarget = {here}out\nsyslogsocket = auto\nsocket = {here}socket\n\
                 pidfile = {here}pid\ndbfile = None\ndbpurgeage = 1d\nallowipv6 = yes\n"),
    );
    folder.write(
        "jail.conf",
        format!("[door]\nenabled = true\nfilter = door\nbackend = polling\nlogpath = {here}log\nmaxretry = 1\n\
                 bantime = 1h\nusedns = no\nignoreself = false\naction = shaper[name=door, interface=lab0]\n"),
    );
    let mut log = std::fs::File::create(folder.path("log")).unwrap();
    let mut knock =
        |source: &str| log.write_all(format!("knock from {source}\n").as_bytes()).unwrap();
    let fail2ban = |program: &str, arguments: &str| {
        let program = std::path::Path::new(&server).with_file_name(program);
        let binaries = std::path::Path::new(SHAPER).parent().unwrap().display();
        let mut command = command(&format!("{} -c {here} {arguments}", program.display()));
        command.env("PATH", format!("{binaries}:{}", std::env::var("PATH").unwrap()));
        command.env("PYTHONPATH", program.with_file_name("../lib/python3/dist-packages"));
        command
    };
    let client = |arguments: &str| finish(fail2ban("fail2ban-client", arguments), b"");
    let passes = |source: &str| lab.passes([plain(source)]) == 1;

    // At boot, it may be up before shaper is.
    let _server = Background(fail2ban("fail2ban-server", "-f start").spawn().unwrap());
    eventually("fail2ban is up", || client("status door").code == Some(0));
    ok("shaper attach lab0");
    knock("10.0.0.1");
    eventually("it is banned", || !passes("10.0.0.1"));

    ok("shaper detach lab0");
    ok("shaper attach lab0");
    // A new ban must not hide that the earlier one is gone.
    knock("2001:db8::2");
    eventually("the next is banned", || !passes("2001:db8::2"));
    eventually("the first is banned again", || {
        knock("10.0.0.1");
        sleep(0.5);
        !passes("10.0.0.1")
    });
    client("set door unbanip 10.0.0.1").ok();
    assert!(passes("10.0.0.1") && !passes("2001:db8::2"));
    client("stop").ok();
    assert!(passes("2001:db8::2") && !shows("lab0", "fail2ban"));
}
