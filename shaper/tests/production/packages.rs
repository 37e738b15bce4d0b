//! The .rpm and the tarball. `service.rs` has the .deb.

use std::os::unix::fs::symlink;

use crate::support::*;

#[test]
#[ignore = "needs root, $SHAPER_RPM, rpm"]
fn the_rpm_installs_runs_with_no_c_library_and_is_removed() {
    let (folder, rpm) = (Folder::new(), std::env::var("SHAPER_RPM").unwrap());
    let root = folder.path("");
    std::fs::create_dir(folder.path("bin")).unwrap();
    std::fs::copy("/bin/busybox", folder.path("bin/sh")).unwrap();
    let ran = run(&format!("rpm --root {root} --dbpath /db --nodeps -i {rpm}"));
    assert!(ran.code == Some(0) && !ran.err.contains("scriptlet"), "{ran:?}");
    assert_eq!(
        ok(&format!("chroot {root} /usr/bin/shaper --version")),
        format!("shaper {}\n", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(ok(&format!("stat -c %a {root}etc/shaper/fleet.env")), "600\n");
    folder.write("etc/shaper/policy.toml", "[rules.default]");
    ok(&format!("rpm --root {root} --dbpath /db -e shaper-{}", env!("CARGO_PKG_VERSION")));
    assert_eq!(ok(&format!("find {root}usr {root}etc -type f -printf %f")), "policy.toml.rpmsave");
}

#[test]
#[ignore = "needs root, $SHAPER_TARBALL"]
fn the_tarball_replaces_no_folder_link_or_policy() {
    let (folder, tarball) = (Folder::new(), std::env::var("SHAPER_TARBALL").unwrap());
    ok(&format!("mkdir -p -m 711 {} {}", folder.path("usr"), folder.path("elsewhere")));
    symlink("../elsewhere", folder.path("usr/lib")).unwrap();
    ok(&format!("tar -C {} -xzf {tarball}", folder.path("")));
    assert_eq!(ok(&format!("ls {}", folder.path(""))), "elsewhere\nusr\n");
    assert_eq!(
        ok(&format!("stat -c %a,%F {} {}", folder.path("usr"), folder.path("usr/lib"))),
        "711,directory\n777,symbolic link\n"
    );
    assert_says(&ok(&format!("{} recipe", folder.path("usr/bin/shaper"))), &["web"]);
}

#[test]
fn the_changelog_starts_with_this_version() {
    let changelog = include_str!("../../../CHANGELOG.md");
    assert_eq!(
        changelog.lines().find_map(|line| line.strip_prefix("## ")),
        Some(env!("CARGO_PKG_VERSION"))
    );
}
