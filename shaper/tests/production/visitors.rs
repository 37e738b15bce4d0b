//! Real clients of real servers in a flood: without shaper, and then under its recipes.

use std::io::Read;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::support::router::Host;
use crate::support::servers::{NO_INSTALLATION, Server, nsd};
use crate::support::web::{Internet, SERVER, query, udp};
use crate::support::*;

const VISITORS: u16 = 100;
const SETUPS: [&str; 3] = ["without shaper", "native", "tc"];

/// An emulated machine bears a tenth of the traffic, and so has a tenth of the floods and of the totals.
fn scaled(pps: f64) -> f64 {
    if is_emulated() { pps / 10.0 } else { pps }
}

fn attach(mode: &str, name: &str) {
    let total = format!("total-rate = \"{}pps\"", scaled(5000.0));
    let policy = recipe(name).replace("total-rate = \"5kpps\"", &total);
    feed(&format!("shaper attach veth1 --mode {mode} --config -"), policy).ok();
}

fn nginx(folder: &Folder) -> Server {
    let root = folder.path("");
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {root};"));
    let config = format!(
        "daemon off; worker_processes 16; user root; pid {root}pid; events {{}}
        http {{ access_log off; {} server {{ listen 80 reuseport backlog=4096; return 200; }} }}",
        paths.concat()
    );
    let server = Server(Background::quiet(&format!(
        "nginx -e stderr -c {}",
        folder.write("nginx.conf", config)
    )));
    eventually("nginx answers", || get(80, "/").is_some());
    server
}

/// Floods `server` with SYNs from a pool. Each visitor must connect within 0.3 s, and then be `served`.
fn try_visitors(
    internet: &Internet,
    server: SocketAddr,
    served: impl Fn(std::net::TcpStream) -> bool,
) {
    let counts = [0, 1, 2].map(|number| {
        if number > 0 {
            attach(SETUPS[number], "web");
        }
        let visit = |visitor| {
            sleep(0.01);
            internet.connect(visitor, server, Duration::from_millis(300)).is_some_and(&served)
        };
        let first = number as u16 * VISITORS;
        internet
            .flood(server, scaled(20e3) as u32, scaled(30e3), || {
                (first..first + VISITORS).filter(|&it| visit(it)).count()
            })
            .2
    });
    measured(format!("of {VISITORS} visitors, {counts:?} came in {SETUPS:?}"));
    assert!(counts[1].min(counts[2]) >= 98);
    assert!(run("shaper stats veth1 --json").json()["cookies"]["accepted"].as_u64() > Some(50));
}

#[test]
#[ignore = "needs root, iproute2, nginx, ethtool, the machine to itself"]
fn visitors_reach_sixteen_listeners_whose_queues_never_fill() {
    let (_lab, folder, internet) = (Lab::new(), Folder::new(), Internet::new());
    let _nginx = nginx(&folder);
    try_visitors(&internet, (SERVER, 80).into(), web::gets_page);
}

#[test]
#[ignore = "needs root, iproute2, nginx, nft, ethtool, the machine to itself"]
fn visitors_reach_a_port_that_is_published_by_dnat() {
    let (_lab, folder, internet, container) =
        (Lab::new(), Folder::new(), Internet::new(), Host::behind(2));
    let _nginx = container.run(|| (ok("ip link set lo up"), nginx(&folder)));
    let rules = "table ip nat { chain in { type nat hook prerouting priority -100; tcp dport 80 dnat to 10.0.2.2; }; }";
    feed("nft -f -", rules).ok();
    try_visitors(&internet, (SERVER, 80).into(), web::gets_page);
}

#[test]
#[ignore = "needs root, iproute2, nginx, ethtool, the machine to itself"]
fn visitors_reach_a_routed_host() {
    let (_lab, folder, internet, host) =
        (Lab::new(), Folder::new(), Internet::new(), Host::behind(2));
    let _nginx = host.run(|| (ok("ip link set lo up"), nginx(&folder)));
    try_visitors(&internet, ([10, 0, 2, 2], 80).into(), web::gets_page);
}

#[test]
#[ignore = "needs root, iproute2, sshd, ssh-keygen, ethtool, the machine to itself"]
fn an_administrator_reaches_sshd() {
    let (_lab, folder, internet) = (Lab::new(), Folder::new(), Internet::new());
    // As nobody, it needs no account of its own.
    std::fs::write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0").unwrap();
    let (key, copy) = (folder.path("key"), folder.path("sshd"));
    let mut make = command(&format!("ssh-keygen -q -t ed25519 -f {key} -N"));
    make.arg("");
    finish(make, b"").ok();
    std::fs::copy(ok("which sshd").trim(), &copy).unwrap();
    ok(&format!("chown -R nobody {}", folder.path("")));
    let _sshd = Server(Background::quiet(&format!(
        "setpriv --reuid nobody {copy} -D -f /dev/null -h {key} -o PidFile=none"
    )));
    eventually("it listens", || ok("ss -ltn").contains(":22"));
    try_visitors(&internet, (SERVER, 22).into(), |mut stream| {
        let mut banner = [0; 7];
        stream.read_exact(&mut banner).is_ok() && banner == *b"SSH-2.0"
    });
}

#[test]
#[ignore = "needs root, iproute2, nsd, unbound, dnsperf, ethtool, the machine to itself"]
fn unbound_resolves_while_its_address_is_forged_at_nsd() {
    const RESOLVER: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 18, 0, 53));
    let (_lab, folder, internet) = (Lab::new(), Folder::new(), Internet::new());
    let _nsd = nsd(&folder, SERVER);
    let unbound = format!(
        "{NO_INSTALLATION}\ndirectory: \"\"\nuse-syslog: no\nmodule-config: iterator\noutgoing-interface: {RESOLVER}\nlocal-zone: test nodefault
        stub-zone:\nname: test\nstub-addr: {SERVER}\n"
    );
    let unbound = folder.write("unbound.conf", unbound);
    let names =
        folder.write("names", String::from_iter((0..300).map(|it| format!("n{it}.test A\n"))));
    let (server, pace) = (SocketAddr::new(SERVER, 53), if is_emulated() { 40 } else { 100 });
    let answered = SETUPS.map(|mode| {
        if mode != SETUPS[0] {
            attach(mode, "dns");
        }
        let _unbound =
            internet.0.run(|| Server(Background::quiet(&format!("unbound -d -c {unbound}"))));
        internet.0.run(|| eventually("Unbound listens", || ok("ss -lun").contains(":53")));
        let forged =
            |from: SocketAddr| udp((RESOLVER, from.port()).into(), server, &query("forged.test"));
        let ask = || {
            (
                sleep(0.5),
                internet.0.run(|| ok(&format!("dnsperf -s 127.0.0.1 -d {names} -Q {pace} -t 2"))),
            )
                .1
        };
        let report = internet.flood_with(forged, server, 1, scaled(10e3), ask).2;
        report
            .split_whitespace()
            .skip_while(|it| *it != "NOERROR")
            .nth(1)
            .map_or(0, |it| it.parse().unwrap())
    });
    measured(format!("of 300 lookups, {answered:?} were answered in {SETUPS:?}"));
    assert!(answered[1].min(answered[2]) >= 297);
    assert!(run("shaper stats veth1 --json").json()["truncated"].as_f64() > Some(scaled(50e3)));
}
