//! Receive packet steering (RPS), which the kernel lets one set only through sysfs.

#![expect(unsafe_code, reason = "nix has no calls for a detached mount")]

use std::fs;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;

use super::link::Link;

/// One that is mounted nowhere. `/sys` may be read-only, or show another network namespace.
fn own_sysfs() -> nix::Result<OwnedFd> {
    const CLOSE_ON_EXEC: u32 = 1;
    const FSCONFIG_CMD_CREATE: u32 = 6;
    let none = std::ptr::null::<u8>();
    // SAFETY: the only pointer is to a constant string, and each descriptor is new and so ours.
    unsafe {
        let own = |result| Errno::result(result).map(|fd| OwnedFd::from_raw_fd(fd as i32));
        let context = own(libc::syscall(libc::SYS_fsopen, c"sysfs".as_ptr(), CLOSE_ON_EXEC))?;
        let fd = context.as_raw_fd();
        Errno::result(libc::syscall(libc::SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, none, none, 0))?;
        own(libc::syscall(libc::SYS_fsmount, fd, CLOSE_ON_EXEC, 0))
    }
}

/// Has all frames with one hash received on one CPU, whichever hands them to the device.
pub fn by_hash(link: &Link) -> Result<()> {
    let sysfs = own_sysfs().context("cannot open sysfs")?;
    let root = format!("/proc/self/fd/{}", sysfs.as_raw_fd());
    let possible = fs::read_to_string(format!("{root}/devices/system/cpu/possible"))?;
    let last: u32 = possible.trim().rsplit(['-', ',']).next().unwrap_or_default().parse()?;
    let lower_words = ",ffffffff".repeat(last as usize / 32);
    let mask = format!("{:x}{lower_words}", u32::MAX >> (31 - last % 32));
    for queue in fs::read_dir(format!("{root}/class/net/{}/queues", link.name))? {
        let queue = queue?;
        if queue.file_name().as_encoded_bytes().starts_with(b"rx-") {
            fs::write(queue.path().join("rps_cpus"), &mask)?;
        }
    }
    Ok(())
}
