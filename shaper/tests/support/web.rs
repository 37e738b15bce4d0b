//! The Internet as a server sees it: one host behind `veth1`, which has every visitor's address and
//! forges floods. The answers to forged addresses end there.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, UdpSocket};
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use etherparse::PacketBuilder;
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, SockaddrStorage, bind, connect, socket,
};

use super::frames::SYN_OPTIONS;
use super::lab::on_new_host;
use super::router::Host;
use super::{CLIENTS, eventually, ok, sleep};

pub const SERVER: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 1, 1));
pub const SERVER_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1));

/// A SYN as Linux sends it, from its IP header on.
pub fn syn(from: SocketAddr, to: SocketAddr, options: &[u8]) -> Vec<u8> {
    let ip = match (from.ip(), to.ip()) {
        (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 64),
        (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 64),
        _ => panic!("the families differ"),
    };
    let (tcp, mut packet) = (ip.tcp(from.port(), to.port(), u32::MAX, 64_240).syn(), Vec::new());
    tcp.options_raw(options).unwrap().write(&mut packet, &[]).unwrap();
    packet
}

/// A UDP datagram over IPv4, from its IP header on.
pub fn udp(from: SocketAddr, to: SocketAddr, payload: &[u8]) -> Vec<u8> {
    let (IpAddr::V4(source), IpAddr::V4(destination)) = (from.ip(), to.ip()) else {
        panic!("it is not IPv4")
    };
    let (ip, mut packet) =
        (PacketBuilder::ipv4(source.octets(), destination.octets(), 64), Vec::new());
    ip.udp(from.port(), to.port()).write(&mut packet, payload).unwrap();
    packet
}

/// A DNS query for a name's address, with EDNS.
pub fn query(name: &str) -> Vec<u8> {
    let labels =
        name.split('.').flat_map(|label| [label.len() as u8].into_iter().chain(label.bytes()));
    let header = [0xab, 0xcd, 1, 0x20, 0, 1, 0, 0, 0, 0, 0, 1];
    header
        .into_iter()
        .chain(labels)
        .chain([0, 0, 1, 0, 1])
        .chain([0, 0, 41, 4, 0xd0, 0, 0, 0, 0, 0, 0])
        .collect()
}

pub fn gets_page(mut stream: TcpStream) -> bool {
    let mut start = [0; 12];
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").is_ok()
        && stream.read_exact(&mut start).is_ok()
        && start.ends_with(b" 200")
}

pub struct Internet(pub Host);

impl Internet {
    pub fn new() -> Self {
        let allow_ipv6 = |device: &str| {
            // No neighbour can be asked for until the link-local address has been checked, which takes up to two seconds.
            std::fs::write(format!("/proc/sys/net/ipv6/conf/{device}/accept_dad"), "0").unwrap();
            std::fs::write(format!("/proc/sys/net/ipv6/conf/{device}/disable_ipv6"), "0").unwrap();
        };
        let prepare = || {
            allow_ipv6("veth1");
            ok("ip address add fd00::1/64 dev veth1 nodad");
            ok("ip route add default via 10.0.1.2");
            ok("ip -6 route add default via fd00::2");
        };
        Self(on_new_host(1, prepare, || {
            allow_ipv6("far0");
            std::fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1").unwrap();
            ok("ip address add fd00::2/64 dev far0 nodad");
            ok("ip link set lo up");
            ok("ip route add local 198.18.0.0/15 dev lo");
            ok("ip -6 route add local 2001:db8::/32 dev lo");
            ok("ethtool -K far0 gro on");
            // The kernel may take a second to notice a new link, and IPv6 waits for that.
            let probe = UdpSocket::bind("[fd00::2]:0").unwrap();
            eventually("IPv6 reaches the server", || {
                let _ = probe.send_to(b"", (SERVER_V6, 9));
                ok("ip -6 neighbour").contains("REACHABLE")
            });
            Host::here()
        }))
    }

    /// Whether the visitor with this number gets a page before it would send a second SYN.
    pub fn visit(&self, visitor: u16, server: SocketAddr) -> bool {
        self.connect(visitor, server, Duration::from_millis(900)).is_some_and(gets_page)
    }

    pub fn connect(&self, visitor: u16, server: SocketAddr, within: Duration) -> Option<TcpStream> {
        let (family, own): (_, IpAddr) = match server {
            SocketAddr::V4(_) => (
                AddressFamily::Inet,
                Ipv4Addr::from_bits(CLIENTS.to_bits() + u32::from(visitor)).into(),
            ),
            SocketAddr::V6(_) => {
                (AddressFamily::Inet6, [0x2001, 0xdb8, visitor, 0, 0, 0, 0, 1].into())
            }
        };
        let stream = TcpStream::from(
            self.0.run(|| socket(family, SockType::Stream, SockFlag::empty(), None).unwrap()),
        );
        stream.set_write_timeout(Some(within)).unwrap();
        stream.set_read_timeout(Some(Duration::from_millis(900))).unwrap();
        bind(stream.as_raw_fd(), &SockaddrStorage::from(SocketAddr::new(own, 0))).unwrap();
        connect(stream.as_raw_fd(), &SockaddrStorage::from(server)).is_ok().then_some(stream)
    }

    /// Floods with SYNs from so many addresses while `job` runs, for a minute at most. Gives the packets
    /// that were sent, the seconds that it took, and the job's result.
    pub fn flood<T>(
        &self,
        server: SocketAddr,
        sources: u32,
        pps: f64,
        job: impl FnOnce() -> T,
    ) -> (f64, f64, T) {
        self.flood_with(|from| syn(from, server, &SYN_OPTIONS), server, sources, pps, job)
    }

    /// The same with other packets, which `packet` makes for each forged sender.
    pub fn flood_with<T>(
        &self,
        packet: impl Fn(SocketAddr) -> Vec<u8> + Sync,
        server: SocketAddr,
        sources: u32,
        pps: f64,
        job: impl FnOnce() -> T,
    ) -> (f64, f64, T) {
        let family = if server.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 };
        let raw = self
            .0
            .run(|| socket(family, SockType::Raw, SockFlag::empty(), SockProtocol::Raw).unwrap());
        let (raw, is_over, start) = (UdpSocket::from(raw), AtomicBool::new(false), Instant::now());
        let send = || {
            let (mut random, mut sent) = (fastrand::Rng::with_seed(1), 0.0);
            while !is_over.load(Ordering::Relaxed) && start.elapsed().as_secs() < 60 {
                if sent > pps * start.elapsed().as_secs_f64() {
                    sleep(0.0005);
                    continue;
                }
                let number = random.u32(..sources);
                let forged: IpAddr = match server {
                    SocketAddr::V4(_) => Ipv4Addr::from_bits(0x1000_0000 + number).into(),
                    SocketAddr::V6(_) => {
                        Ipv6Addr::from_bits(0x3fff << 112 | u128::from(number) << 64 | 1).into()
                    }
                };
                let packet = packet((forged, random.u16(32_768..61_000)).into());
                sent += f64::from(raw.send_to(&packet, (server.ip(), 0)).is_ok());
            }
            sent
        };
        std::thread::scope(|scope| {
            let sender = scope.spawn(send);
            let result = job();
            is_over.store(true, Ordering::Relaxed);
            (sender.join().unwrap(), start.elapsed().as_secs_f64(), result)
        })
    }
}

/// The TCP segments that have reached this host's stack.
pub fn segments_received() -> f64 {
    let counters = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
    let mut rows =
        counters.lines().filter(|line| line.starts_with("Tcp:")).map(str::split_whitespace);
    let (names, values) = (rows.next().unwrap(), rows.next().unwrap());
    names.zip(values).find(|(name, _)| *name == "InSegs").unwrap().1.parse().unwrap()
}
