//! One more device in the lab, whose frames are counted by the lab's own socket.

use std::io::Write;
use std::net::Ipv4Addr;

use shaper::internals::{Tap, Wire, udp_frame};

use super::Lab;

pub struct Guest(pub Tap);

impl Guest {
    pub fn new(name: &str) -> Self {
        Self::of_kind(name, libc::IFF_TAP)
    }

    pub fn of_kind(name: &str, kind: libc::c_int) -> Self {
        Self(Tap::create(name, kind, 1).unwrap())
    }

    /// How many of `count` frames from a source reach the host through it.
    pub fn passes(&self, lab: &Lab, count: usize, source: Ipv4Addr) -> usize {
        let frame = udp_frame(source.into(), 1, Wire::PORT, 64);
        let frame = &frame[if self.0.link.has_ethernet_header { 0 } else { 14 }..];
        // The kernel takes no frame from a device that has no address, unless it is told to.
        std::fs::write(format!("/proc/sys/net/ipv4/conf/{}/rp_filter", self.0.link.name), "0")
            .unwrap();
        (0..count).for_each(|_| (&self.0.queues[0]).write_all(frame).unwrap());
        std::iter::from_fn(|| lab.wire.socket.recv(&mut [0]).ok()).count()
    }
}
