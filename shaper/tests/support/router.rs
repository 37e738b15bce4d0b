//! The lab as a router between other hosts, with TCP through it and a ping beside that.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{
    AddressFamily, SockFlag, SockProtocol, SockType, setsockopt, socket, sockopt,
};

use super::lab::on_new_host;
use super::{ok, sleep};

/// A network namespace, which lasts as long as this.
pub struct Host(File);

impl Host {
    pub fn here() -> Self {
        Self(File::open("/proc/thread-self/ns/net").unwrap())
    }

    /// A new one behind our `vethN`, at `10.0.N.2` and `10.0.N.3`. As on a wire, each frame that it sends
    /// is one segment.
    pub fn behind(number: u8) -> Self {
        std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap();
        on_new_host(
            number,
            || (),
            || {
                ok(&format!("ip address add 10.0.{number}.3/24 dev far0"));
                ok("ip link set far0 gso_max_segs 1");
                Self::here()
            },
        )
    }

    /// Sockets that `job` makes stay in this host.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let inside = || {
            setns(&self.0, CloneFlags::CLONE_NEWNET).unwrap();
            job()
        };
        std::thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }

    /// CUBIC connections to `address` at `other`: our ends, and then theirs.
    pub fn connect(&self, other: &Self, address: Ipv4Addr, count: usize) -> Vec<[TcpStream; 2]> {
        let listener = other.run(|| TcpListener::bind((address, 0)).unwrap());
        let connect = |_| {
            let ours = self.run(|| TcpStream::connect(listener.local_addr().unwrap()).unwrap());
            let ends = [ours, listener.accept().unwrap().0];
            for end in &ends {
                setsockopt(end, sockopt::TcpCongestion, &"cubic".into()).unwrap();
            }
            ends
        };
        (0..count).map(connect).collect()
    }

    /// The milliseconds of 25 pings a second, in order of length. A lost one counts as a second.
    pub fn ping(&self, address: Ipv4Addr, seconds: f64) -> Vec<f64> {
        const ECHO_REQUEST: u8 = 8;
        let socket = UdpSocket::from(self.run(|| {
            std::fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0").unwrap();
            socket(AddressFamily::Inet, SockType::Datagram, SockFlag::empty(), SockProtocol::Icmp)
                .unwrap()
        }));
        socket.set_read_timeout(Some(Duration::from_secs(1))).unwrap();
        let (start, mut times) = (Instant::now(), Vec::new());
        while start.elapsed().as_secs_f64() < seconds {
            let (mut request, mut reply) = ([0; 64], [0; 64]);
            request[0] = ECHO_REQUEST;
            request[6..8].copy_from_slice(&(times.len() as u16).to_be_bytes());
            let sent = Instant::now();
            let _ = socket.send_to(&request, (address, 0));
            while socket.recv(&mut reply).is_ok() && reply[6..8] != request[6..8] {}
            times.push(sent.elapsed().as_secs_f64() * 1e3);
            sleep((0.04 - sent.elapsed().as_secs_f64()).max(0.0));
        }
        times.sort_by(f64::total_cmp);
        times
    }
}

pub fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// The other way round.
pub fn reversed(connections: Vec<[TcpStream; 2]>) -> Vec<[TcpStream; 2]> {
    connections.into_iter().map(|[ours, theirs]| [theirs, ours]).collect()
}

/// Fills each connection from its first end. After two seconds, it counts for so many more, while
/// `meanwhile` runs. Returns the Mbit/s that each group's second ends got.
pub fn saturate<const N: usize, T>(
    groups: [Vec<[TcpStream; 2]>; N],
    seconds: f64,
    meanwhile: impl FnOnce() -> T,
) -> ([f64; N], T) {
    const SETTLING: f64 = 2.0;
    let start = Instant::now();
    let now = move || start.elapsed().as_secs_f64() - SETTLING;
    std::thread::scope(|scope| {
        let run = |[mut sender, mut receiver]: [TcpStream; 2]| {
            sender.set_write_timeout(Some(Duration::from_millis(200))).unwrap();
            receiver.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
            // What is left unsent must not trickle into the next run.
            let abort = libc::linger { l_onoff: 1, l_linger: 0 };
            setsockopt(&sender, sockopt::Linger, &abort).unwrap();
            scope.spawn(move || {
                while now() < seconds {
                    let _ = sender.write(&[0; 1 << 16]);
                }
            });
            scope.spawn(move || {
                let (mut buffer, mut bytes) = (vec![0; 1 << 16], 0);
                while now() < seconds {
                    let length = receiver.read(&mut buffer).unwrap_or(0);
                    bytes += if (0.0..seconds).contains(&now()) { length } else { 0 };
                }
                bytes as f64 * 8e-6 / seconds
            })
        };
        let receivers = groups.map(|group| group.into_iter().map(run).collect::<Vec<_>>());
        sleep((-now()).max(0.0));
        let result = meanwhile();
        (receivers.map(|group| group.into_iter().map(|it| it.join().unwrap()).sum()), result)
    })
}
