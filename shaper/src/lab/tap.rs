//! A TAP or TUN device. A frame written to it has been through XDP and tc when the write returns.

#![expect(unsafe_code, reason = "the ioctl that makes the device")]

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};

use crate::kernel::link::Link;

/// The device lasts as long as its queues are open.
pub struct Tap {
    pub link: Link,
    pub queues: Vec<File>,
}

impl Tap {
    /// `flags` are `IFF_TAP` or `IFF_TUN`, and any others.
    pub fn create(name: &str, flags: libc::c_int, queues: usize) -> Result<Self> {
        let queues = (0..queues)
            .map(|_| open_queue(name, flags))
            .collect::<Result<_>>()
            .context("cannot make a TAP device with /dev/net/tun")?;
        let link = Link::named(name)?;
        link.bring_up()?;
        Ok(Self { link, queues })
    }
}

fn open_queue(name: &str, flags: libc::c_int) -> Result<File> {
    let file = File::options().read(true).write(true).open("/dev/net/tun")?;
    let ifru_flags = (flags | libc::IFF_NO_PI | libc::IFF_MULTI_QUEUE) as libc::c_short;
    let mut request = Link::ioctl_request(name, libc::__c_anonymous_ifr_ifru { ifru_flags });
    // SAFETY: the descriptor is open, and `TUNSETIFF` takes an `ifreq`.
    nix::errno::Errno::result(unsafe {
        libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request)
    })?;
    Ok(file)
}
