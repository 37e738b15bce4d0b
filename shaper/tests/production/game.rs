//! The recipe for a game host, with sockets that talk as its players and its server browsers do.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};

use nix::sys::socket::{setsockopt, sockopt};

use crate::support::web::{Internet, SERVER, udp};
use crate::support::*;

const QUERY: &[u8] = b"\xff\xff\xff\xffTSource Engine Query\0";
const PLAYERS: u32 = 32;
const TICKS: u32 = 128;

#[test]
#[ignore = "needs root, iproute2, ethtool, a steady clock"]
fn a_match_goes_on_through_a_flood_of_queries() {
    let (_lab, internet, host) = (Lab::new(), Internet::new(), SocketAddr::new(SERVER, 27_015));
    feed("shaper attach veth1 --mode generic --config -", recipe("game")).ok();
    let server = UdpSocket::bind(host).unwrap();
    setsockopt(&server, sockopt::RcvBufForce, &(64 << 20)).unwrap();
    server.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    // Two players share each address.
    let join = |n: u32| UdpSocket::bind((Ipv4Addr::from_bits(CLIENTS.to_bits() + n / 2), 0));
    let players = internet.0.run(|| Vec::from_iter((0..PLAYERS).map(|n| join(n).unwrap())));
    let play = |is_browsing: bool| {
        let start = Instant::now();
        for tick in 0..TICKS {
            sleep((f64::from(tick) / 64.0 - start.elapsed().as_secs_f64()).max(0.0));
            players.iter().for_each(|player| drop(player.send_to(&[1; 200], host)));
            if is_browsing {
                players[(tick % PLAYERS) as usize].send_to(QUERY, host).unwrap();
            }
        }
    };
    // Moves and queries.
    let arrivals = || {
        let lengths = std::iter::from_fn(|| server.recv(&mut [0; 256]).ok());
        let (queries, moves): (Vec<_>, Vec<_>) = lengths.partition(|&it| it == QUERY.len());
        [moves.len() as u32, queries.len() as u32]
    };
    play(true);
    assert_eq!(arrivals(), [PLAYERS * TICKS, TICKS]);

    let query = |from| udp(from, host, QUERY);
    let (sent, seconds, ()) = internet.flood_with(query, host, 1 << 30, 20e3, || play(false));
    let [moves, queries] = arrivals();
    measured(format!("{moves} moves arrived, and {queries} of {sent} forged queries"));
    assert_eq!(moves, PLAYERS * TICKS);
    assert!(f64::from(queries) <= 2000.0 * (seconds + 0.3) && sent > 4.0 * f64::from(queries));
}
