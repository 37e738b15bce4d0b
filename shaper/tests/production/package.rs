//! The `.deb`, its unit, and the privileges that the unit and the DaemonSet grant.

use crate::support::frames::plain;
use crate::support::*;
use crate::{packaging, read, tool};

#[test]
fn the_deb_installs_runs_the_demo_and_has_a_valid_unit() {
    skip_unless!(
        std::env::var_os("SHAPER_DEB").is_some() && tool("systemd-analyze").is_some(),
        "needs `cargo xtask dist` and systemd"
    );
    let (_lab, folder) = (lab!(), Folder::new());
    // The installation goes to an overlay that only this thread's commands see.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
    ok("mount --make-rprivate /");
    ok("mount -t tmpfs tmpfs /run");
    for (number, system) in ["/usr", "/etc", "/var"].into_iter().enumerate() {
        let [upper, work] = ["upper", "work"].map(|name| format!("/run/{name}{number}"));
        ok(&format!("mkdir {upper} {work}"));
        ok(&format!(
            "mount -t overlay overlay -o lowerdir={system},upperdir={upper},workdir={work} {system}"
        ));
    }
    let deb = std::env::var("SHAPER_DEB").unwrap();
    ok(&format!("dpkg -i {deb}"));
    assert_says(&ok("/usr/bin/shaper demo"), &["polite", "forged"]);
    let verified = run("systemd-analyze verify --man=no shaper.service");
    assert!(verified.code == Some(0) && verified.err.is_empty(), "{verified:?}");
    assert_says(
        &ok(&format!("dpkg-deb --contents {deb}")),
        &["man1/shaper-attach.1.gz", "shaper.bash", "_shaper", "shaper.fish"],
    );
    ok(&format!(
        "/usr/bin/shaper replay {} --config /etc/shaper/policy.toml",
        folder.write("empty", frames::pcap([]))
    ));
    ok("dpkg --purge shaper:amd64");
    assert!(!std::fs::exists("/etc/shaper").unwrap());
}

#[test]
fn the_granted_capabilities_are_enough_and_each_is_needed() {
    let granted = |file: &str, key: &str| {
        let text = read(&packaging(file));
        let line = text
            .lines()
            .find_map(|line| line.trim().strip_prefix(key))
            .unwrap()
            .to_lowercase()
            .replace("cap_", "");
        line.split([' ', ',', '[', ']'])
            .filter(|name| !name.is_empty())
            .map(|name| format!(",+{name}"))
            .collect::<Vec<_>>()
    };
    let capabilities = granted("shaper.service", "CapabilityBoundingSet=");
    assert_eq!(capabilities, granted("kubernetes/shaper.yaml", "add:"));
    let with = |capabilities: &[String]| {
        format!("setpriv --no-new-privs --bounding-set -all{} shaper", capabilities.concat())
    };
    let (lab, folder) = (lab!(), Folder::new());
    capabilities
        .chunks(1)
        .for_each(|one| run(&format!("{} attach lab0", with(one))).fails(1, &["needs root"]));

    let shaper = with(&capabilities);
    for mode in lab::MODES {
        let policy = folder.write("policy.toml", "deny = ['198.51.100.66']");
        let _server =
            Background::quiet(&format!("{shaper} serve lab0 --mode {mode} --config {policy}"));
        eventually("it is healthy", || {
            get(9469, "/healthz").is_some_and(|(status, _)| status == 200)
        });
        assert_eq!((lab.passes([plain(OFFENDER)]), lab.passes([plain(BYSTANDER)])), (0, 1));
        folder.write("policy.toml", "[rules.default]");
        eventually("the change is followed", || lab.passes([plain(OFFENDER)]) == 1);
        assert_says(&get(9469, "/metrics").unwrap().1, &[&format!("mode=\"{mode}\"")]);
    }
    ok(&format!("{shaper} detach lab0"));
}
