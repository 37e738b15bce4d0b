//! Other people's servers, run from a test's folder.

use std::net::IpAddr;

use nix::sys::signal::SIGTERM;

use super::{Background, Folder, eventually, ok};

/// How a configuration of NSD or of Unbound starts.
pub const NO_INSTALLATION: &str =
    "server:\nusername: \"\"\nchroot: \"\"\npidfile: \"\"\ndo-ip6: no";

/// One with workers, which it must be left to stop.
pub struct Server(pub Background);

impl Drop for Server {
    fn drop(&mut self) {
        self.0.signal(SIGTERM);
        let _ = self.0.0.wait();
    }
}

/// It answers for any name under `test`, with no limit of its own.
pub fn nsd(folder: &Folder, address: IpAddr) -> Server {
    let zone = "test. 60 SOA ns.test. a.test. 1 60 60 60 60\ntest. 60 NS ns.test.\nns.test. 60 A 10.0.1.1\n*.test. 60 A 192.0.2.1\n";
    let unused = ["database", "zonesdir", "zonelistfile", "xfrdfile"]
        .map(|it| format!("{it}: \"\"\n"))
        .concat();
    let config = format!(
        "{NO_INSTALLATION}\nip-address: {address}\n{unused}rrl-ratelimit: 0
        remote-control:\ncontrol-enable: no\nzone:\nname: test\nzonefile: {}\n",
        folder.write("zone", zone)
    );
    let server =
        Server(Background::quiet(&format!("nsd -d -c {}", folder.write("nsd.conf", config))));
    eventually("NSD listens", || ok("ss -lun").contains(":53"));
    server
}
