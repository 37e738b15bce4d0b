//! Reaching the store: its URL, its password, and TLS.

use shaper::internals::fleet::Store;

use super::trio::*;
use crate::support::*;

const PASSWORD: &str = "hunter2";

#[test]
#[ignore = "needs root, valkey-server, openssl"]
fn a_password_and_tls_work_and_the_password_never_shows() {
    let folder = Folder::new();
    let mut member = Member::start(&folder, 0, POLICY, "");
    let (certificate, key) = (member.policy.clone() + ".pem", folder.path("key"));
    ok(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=store -out {certificate} -keyout {key}
         -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false"
    ));
    let options = format!(
        "--requirepass {PASSWORD} --tls-port 6380 --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no"
    );
    let _store = member.inside(|| {
        Store::start(folder.path("").as_ref(), &Vec::from_iter(options.split(' '))).unwrap()
    });
    eventually("it is attached", || member.stats()["fleet"]["served"] == false);
    assert_says(&member.log(), &["limit this machine by itself"]);

    for (url, is_connected, words) in [
        (
            format!("rediss://:{PASSWORD}@localhost:6380"),
            true,
            "in the fleet shaper at localhost:6380",
        ),
        (format!("rediss://:{PASSWORD}3@localhost:6380"), false, "invalid username-password"),
        (format!("rediss://:{PASSWORD}@127.0.0.1:6380"), false, "certificate"),
        (format!("redis://:{PASSWORD}@127.0.0.1:6380"), false, "cannot use the fleet's store"),
    ] {
        member.serve(&url);
        eventually(&url, || member.stats()["fleet"]["served"] == true);
        eventually("it has tried", || {
            member.stats()["fleet"]["connected"] == is_connected
                && (is_connected
                    || !member.metrics().contains("failures_total{interface=\"lab0\"} 0"))
        });
        let shown = ["stats lab0", "stats lab0 --json", "show lab0", "doctor lab0"]
            .map(|it| member.run(&format!("shaper {it}")).out);
        let all = shown.concat() + &member.metrics() + &member.log();
        assert_says(&all, &[words]);
        assert!(!all.contains(PASSWORD), "{all}");
    }
}

#[test]
fn a_url_that_is_wrong_or_misplaced_is_not_repeated() {
    for line in [
        format!("serve --fleet redis://:{PASSWORD}@host:port"),
        format!("serve --fleet http://:{PASSWORD}@host"),
        format!("serve redis://:{PASSWORD}@host"),
        format!("set lab0 --fleet redis://:{PASSWORD}@host"),
        format!("set lab0 --fleet=redis://:{PASSWORD}@host"),
    ] {
        let ran = run(&format!("shaper {line}"));
        assert!(!ran.err.contains(PASSWORD), "{ran:?}");
        ran.fails(2, &["URL"]);
    }
    let mut misnamed = command("shaper serve --fleet redis://host");
    misnamed.env("SHAPER_FLEET_NAME", format!("redis://:{PASSWORD}@host"));
    let in_policy = |quote| {
        let policy = format!("[rules.default]\nfleet = {quote}redis://:{PASSWORD}@host{quote}");
        feed("shaper apply lab0 -", policy)
    };
    for ran in [finish(misnamed, b""), in_policy(""), in_policy("'")] {
        assert!(!ran.err.contains(PASSWORD), "{ran:?}");
        ran.fails(2, &["URL"]);
    }
    let mut help = command("shaper serve --help");
    help.env("SHAPER_FLEET", format!("redis://:{PASSWORD}@host"));
    assert!(!finish(help, b"").ok().contains(PASSWORD));
}

#[test]
#[ignore = "needs root, valkey-server"]
fn fleets_of_two_names_share_a_server_and_nothing_else() {
    let folder = Folder::new();
    let store = Trio::start_store(&folder);
    let ours = [0, 1].map(|number| Member::start(&folder, number, POLICY, &store.url()));
    let _lab = Lab::new();
    assert_says(
        &run("shaper attach lab0 --total-rate 5pps --fleet").err,
        &["by itself", "--fleet URL"],
    );
    let _other =
        Background::quiet(&format!("shaper serve lab0 --fleet {} --fleet-name other", store.url()));
    let fleet = || run("shaper stats lab0 --json").json()["fleet"].take();
    eventually("all have joined", || {
        ours[0].stats()["fleet"]["members"] == 2 && fleet()["connected"] == true
    });
    assert_eq!([&fleet()["members"], &fleet()["differing_rules"]], [1, 0]);
}

#[test]
#[ignore = "needs root, valkey-server, openssl"]
fn a_store_that_asks_for_a_certificate_gets_one() {
    let (_lab, folder) = (Lab::new(), Folder::new());
    let [certificate, key] = ["certificate", "key"].map(|name| folder.path(name));
    ok(&format!(
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=both -out {certificate} -keyout {key}
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false"
    ));
    let options = format!(
        "--tls-port 6380 --tls-cert-file {certificate} --tls-key-file {key} --tls-ca-cert-file {certificate}"
    );
    let _store =
        Store::start(folder.path("").as_ref(), &Vec::from_iter(options.split(' '))).unwrap();
    ok("shaper attach lab0 --max-sources 1024 --total-rate 5pps --fleet");
    let serve = |variables: &str| {
        format!(
            "env SSL_CERT_FILE={certificate} SHAPER_FLEET_CERT={certificate} {variables} shaper serve --fleet rediss://127.0.0.1:6380"
        )
    };
    run(&serve("")).fails(2, &["set both", "SHAPER_FLEET_KEY"]);
    let _server = Background::quiet(&serve(&format!("SHAPER_FLEET_KEY={key}")));
    eventually("it has joined", || {
        run("shaper stats lab0 --json").json()["fleet"]["connected"] == true
    });
}

#[test]
#[ignore = "needs root, valkey-server"]
fn a_store_that_takes_over_a_second_to_connect_to_is_reached() {
    use std::os::unix::net::{UnixListener, UnixStream};
    let folder = Folder::new();
    let store = Trio::start_store(&folder);
    let (far, socket) = (UnixListener::bind(folder.path("far")).unwrap(), store.socket.clone());
    std::thread::spawn(move || {
        for member in far.incoming().flatten() {
            sleep(1.2);
            let store = UnixStream::connect(&socket).unwrap();
            for (from, to) in [(&member, &store), (&store, &member)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            }
        }
    });
    let member = Member::start(&folder, 0, POLICY, &format!("unix://{}", folder.path("far")));
    eventually("it has joined", || member.stats()["fleet"]["connected"] == true);
}
