//! A real TCP transfer through shaper, and what its sender saw.

#![expect(unsafe_code, reason = "nix has no `TCP_INFO`")]

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use super::lab::on_new_host;
use super::ok;

#[derive(Debug)]
pub struct Transfer {
    pub megabits: f64,
    pub retransmissions: u32,
    pub reorderings: u32,
    /// The highest that the sender's smoothed estimate rose.
    pub longest_round_trip: Duration,
}

/// Sends from a new host to this one, through `shaper attach vethN FLAGS`.
pub fn transfer(number: u8, flags: &str, seconds: f64) -> Transfer {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
    let address = (Ipv4Addr::new(10, 0, number, 1), listener.local_addr().unwrap().port());
    let length = Duration::from_secs_f64(seconds);
    let receiver = std::thread::spawn(move || {
        let (mut stream, mut buffer, mut bytes) =
            (listener.accept().unwrap().0, vec![0; 1 << 16], 0);
        let start = Instant::now();
        while start.elapsed() < length {
            bytes += stream.read(&mut buffer).unwrap();
        }
        bytes as f64 * 8e-6 / start.elapsed().as_secs_f64()
    });
    let attach = || drop(ok(&format!("shaper attach veth{number} {flags}")));
    let (sender, longest_us) = on_new_host(number, attach, || {
        // As on a wire: frames of one segment each.
        ok("ip link set far0 gso_max_segs 1");
        let (mut stream, mut longest_us) = (TcpStream::connect(address).unwrap(), 0);
        stream.set_write_timeout(Some(length * 2)).unwrap();
        while !receiver.is_finished() && stream.write_all(&[0; 1 << 14]).is_ok() {
            longest_us = info(&stream).tcpi_rtt.max(longest_us);
        }
        (info(&stream), longest_us)
    });
    Transfer {
        megabits: receiver.join().unwrap(),
        retransmissions: sender.tcpi_total_retrans,
        reorderings: sender.tcpi_reord_seen,
        longest_round_trip: Duration::from_micros(longest_us.into()),
    }
}

fn info(stream: &TcpStream) -> libc::tcp_info {
    let mut length = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the struct holds only integers, and the kernel writes at most `length` bytes to it.
    unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let (socket, place) = (stream.as_raw_fd(), (&raw mut info).cast());
        assert_eq!(
            libc::getsockopt(socket, libc::IPPROTO_TCP, libc::TCP_INFO, place, &mut length),
            0
        );
        info
    }
}
