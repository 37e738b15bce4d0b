//! The recipe for a web server, before a real nginx.

use std::io::Write;
use std::net::{SocketAddr, TcpStream};

use crate::support::web::{Internet, SERVER, segments_received};
use crate::support::*;

const TOTAL: f64 = 2000.0;

#[test]
#[ignore = "needs root, iproute2, nginx, ethtool, the machine to itself"]
fn nginx_serves_strangers_through_a_flood_of_syns_like_their_own() {
    let (_lab, folder, internet) = (Lab::new(), Folder::new(), Internet::new());
    let root = folder.path("");
    let paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|it| format!("{it}_temp_path {root};"));
    folder.write("index.html", vec![0; 50 << 20]);
    let config = format!(
            "daemon off; master_process off; user root; pid {root}pid; events {{}}
            http {{ access_log off; {} server {{ listen 80; root {root}; location = / {{ return 200; }} }} }}",
            paths.concat()
        );
    let config = folder.write("nginx.conf", config);
    let _nginx = Background::quiet(&format!("nginx -e stderr -c {config}"));
    eventually("nginx answers", || get(80, "/").is_some());
    let policy =
        recipe("web").replacen("total-rate = \"5kpps\"", &format!("total-rate = '{TOTAL}pps'"), 1);
    feed("shaper attach veth1 --mode generic --config -", policy).ok();
    let server = SocketAddr::new(SERVER, 80);

    // An ordinary day: a page with its pictures, and a large file.
    assert!((0..30).all(|_| internet.visit(0, server)));
    let mut download = internet.0.run(|| TcpStream::connect(server).unwrap());
    download.write_all(b"GET /index.html HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::copy(&mut download, &mut std::io::sink()).unwrap() > 50 << 20);
    assert_eq!(packets(&run("shaper stats veth1 --json").json())[1], 0);

    for (sources, first) in [(1 << 30, 1000), (20_000, 2000)] {
        let before = segments_received();
        let (sent, seconds, pages) = internet.flood(server, sources, 20.0 * TOTAL, || {
            sleep(0.5);
            (first..first + 200)
                .filter(|&visitor| (sleep(0.01), internet.visit(visitor, server)).1)
                .count()
        });
        // A visit is at most eight segments.
        let arrived = segments_received() - before - 8.0 * 200.0;
        measured(format!(
            "{pages} pages; of {sent} SYNs in {seconds:.1} s, {arrived} reached the stack"
        ));
        assert!(pages >= 198 && sent >= 19.0 * TOTAL * seconds);
        assert!(arrived <= TOTAL * (seconds + 0.25) + 1024.0 + 200.0 * seconds);
    }
}
