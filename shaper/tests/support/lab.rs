//! The throwaway network, with ways to count what gets through that do not ask shaper.

use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Instant;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use serde_json::Value;
use shaper::internals::{Flow, Outcome, Tap, Wire, clock, isolate, udp_frame};

use super::rivals::{HOOKS, on_tcx};
use super::router::Host;
use super::{eventually, ok, run};

pub const MODES: [&str; 3] = ["native", "generic", "tc"];

/// What [`Lab::passes`] counts with.
pub const TO_SINK: &str = "tc filter add dev lab0 ingress pref 100 protocol all u32 match u32 0 0 action mirred egress redirect dev sink";

/// For `cargo test -- --ignored`, which would let tests that count against the clock disturb each other.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// The device `lab0`, in a namespace of the test's own.
pub struct Lab {
    pub wire: Wire,
    sink: OnceLock<Tap>,
    _turn: MutexGuard<'static, ()>,
}

impl Lab {
    pub fn new() -> Self {
        let turn = ONE_AT_A_TIME.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        let wire = Wire::new().unwrap();
        // Devices made from now on send nothing of their own.
        std::fs::write("/proc/sys/net/ipv6/conf/default/disable_ipv6", "1").unwrap();
        Self { wire, sink: OnceLock::new(), _turn: turn }
    }

    pub fn stats(&self) -> Value {
        run("shaper stats lab0 --json --top 0").json()
    }

    /// Writes frames to `lab0`, and says how many got past shaper. A tc filter behind it sends them
    /// to a second device, where frames of any shape can be counted.
    pub fn passes(&self, frames: impl IntoIterator<Item = Vec<u8>>) -> usize {
        let sink = self.sink.get_or_init(|| {
            let sink = Tap::create("sink", libc::IFF_TAP, 1).unwrap();
            fcntl(&sink.queues[0], FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
            ok("ip link set sink mtu 16000");
            run("tc qdisc add dev lab0 clsact");
            ok(TO_SINK);
            sink
        });
        while (&sink.queues[0]).read(&mut [0; 16384]).is_ok() {}
        let arrives = |frame: &Vec<u8>| {
            (&self.wire.tap.queues[0]).write_all(frame).unwrap();
            (&sink.queues[0]).read(&mut [0; 16384]).is_ok()
        };
        frames.into_iter().filter(arrives).count()
    }

    /// How many of `count` copies of a frame get past shaper.
    pub fn passes_of(&self, count: usize, frame: Vec<u8>) -> usize {
        self.passes(std::iter::repeat_n(frame, count))
    }

    /// Lets this host send to any address through `lab0`, where [`Self::sent`] finds the frames.
    pub fn open_the_way_out(&self) {
        std::fs::write("/proc/sys/net/ipv6/conf/lab0/disable_ipv6", "0").unwrap();
        ok("ip link set lab0 arp off txqueuelen 20000");
        ok("ip address add 2001:db8:ffff::1/64 dev lab0 nodad");
        ok("ip route add default dev lab0");
        ok("ip -6 route add default dev lab0");
        for queue in &self.wire.tap.queues {
            fcntl(queue, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        }
    }

    /// The frames that have left through `lab0` since the last call.
    pub fn all_sent(&self) -> impl Iterator<Item = Vec<u8>> {
        let next = |mut queue: &std::fs::File| {
            let mut frame = vec![0; 2048];
            queue.read(&mut frame).ok().map(|length| frame[..length].to_vec())
        };
        let queues = self.wire.tap.queues.iter();
        queues.flat_map(move |queue| std::iter::from_fn(move || next(queue)))
    }

    /// The same, but for the kernel's own ICMPv6.
    pub fn sent(&self) -> Vec<Vec<u8>> {
        self.all_sent().filter(|frame| frame[12..14] != [0x86, 0xdd] || frame[20] == 17).collect()
    }

    /// How many of `count` datagrams from `port` to an address get out.
    pub fn sends(&self, count: usize, port: u16, to: impl ToString) -> usize {
        let to: IpAddr = to.to_string().parse().unwrap();
        let socket = UdpSocket::bind((if to.is_ipv4() { "0.0.0.0" } else { "::" }, port)).unwrap();
        (0..count).for_each(|_| drop(socket.send_to(&[0; 58], (to, 4000))));
        self.sent().len()
    }

    pub fn run<const N: usize>(&self, flows: [Flow; N]) -> [Outcome; N] {
        self.wire.run(&[&flows]).unwrap().try_into().unwrap()
    }

    /// Sends `flows` over and over while `job` runs. Returns what they offered and what arrived,
    /// and the seconds that it all took.
    pub fn during<const N: usize>(
        &self,
        flows: [Flow; N],
        job: impl FnOnce(),
    ) -> ([[u64; 2]; N], f64) {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let (is_over, start, wire) = (AtomicBool::new(false), Instant::now(), &self.wire);
        std::thread::scope(|scope| {
            let sender = scope.spawn(|| {
                let mut sums = [[0; 2]; N];
                while !is_over.load(Ordering::Relaxed) {
                    for (sum, outcome) in sums.iter_mut().zip(wire.run(&[&flows]).unwrap()) {
                        *sum = [sum[0] + outcome.offered, sum[1] + outcome.arrived];
                    }
                }
                (sums, start.elapsed().as_secs_f64())
            });
            let stop = Stop(&is_over);
            job();
            drop(stop);
            sender.join().unwrap()
        })
    }

    /// All that shaper could leave behind.
    pub fn traces(&self) -> String {
        let mut traces = ok("ip -o link show") + &ok("tc qdisc show");
        for (name, hook, _) in HOOKS {
            for program in on_tcx("lab0", hook).into_iter().flatten() {
                let (title, id) = (program.name_as_str().unwrap(), program.id());
                traces += &format!("tcx {name} bpf {title} id {id} \n");
            }
            traces += &ok(&format!("tc filter show dev lab0 {name}"));
        }
        traces
    }
}

/// How many of `count` frames from a source reach the wire's socket. All are sent, however late,
/// whereas a [`Flow`] sends none once its time is over.
pub fn arrivals_of(wire: &Wire, count: usize, source: Ipv4Addr) -> usize {
    let frame = udp_frame(source.into(), 1, Wire::PORT, 64);
    (0..count).for_each(|_| (&wire.tap.queues[0]).write_all(&frame).unwrap());
    std::iter::from_fn(|| wire.socket.recv(&mut [0]).ok()).count()
}

pub fn tick_seconds() -> f64 {
    clock::clocks().tick_ns as f64 / 1e9
}

/// Waits until every device with a carrier can send. A worker of the kernel opens the device's queues some time after the
/// carrier comes. Until then an ARP reply is lost, and the next request takes a second.
fn await_links() {
    let is_waiting = |link: &str| link.contains("LOWER_UP") && link.contains("NO-CARRIER");
    eventually("the links can send", || !ok("ip -o link show").lines().any(is_waiting));
}

/// Runs `job` on a new host, with a veth pair from its `far0` at `10.0.N.2` to our `vethN` at
/// `10.0.N.1`. `prepare` runs here first, once the pair is made.
pub fn on_new_host<T: Send>(
    number: u8,
    prepare: impl FnOnce(),
    job: impl FnOnce() -> T + Send,
) -> T {
    let (send_id, id) = std::sync::mpsc::channel();
    let (send_go, go) = std::sync::mpsc::channel();
    let home = Host::here();
    std::thread::scope(|scope| {
        let host = scope.spawn(move || {
            isolate().unwrap();
            send_id.send(nix::unistd::gettid()).unwrap();
            go.recv().unwrap();
            ok(&format!("ip address add 10.0.{number}.2/24 dev far0"));
            ok("ip link set far0 up");
            ok(&format!("ip route add default via 10.0.{number}.1"));
            home.run(await_links);
            job()
        });
        ok(&format!(
            "ip link add veth{number} type veth peer name far0 netns {}",
            id.recv().unwrap()
        ));
        ok(&format!("ip address add 10.0.{number}.1/24 dev veth{number}"));
        ok(&format!("ip link set veth{number} up"));
        let send_go = send_go;
        prepare();
        send_go.send(()).unwrap();
        host.join().unwrap()
    })
}
