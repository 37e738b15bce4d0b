//! Whether a file is being written, which the kernel tells by refusing a lease on it.

#![expect(unsafe_code, reason = "nix has no call for a lease")]

use std::fs::File;
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::statfs::{FsType, NFS_SUPER_MAGIC, fstatfs};

const F_SETSIG: libc::c_int = 10;
/// SMB's two. Like NFS, it refuses leases for reasons of its own.
const SMB: [FsType; 2] = [FsType(0xff53_4d42), FsType(0xfe53_4d42)];

/// Whether some process has the file open for writing. It says no where it cannot tell: on a network's
/// file system, and of another user's file without `CAP_LEASE`.
pub fn has_writer(file: &File) -> bool {
    let is_remote = |kind| kind == NFS_SUPER_MAGIC || SMB.contains(&kind);
    // SAFETY: the descriptor is open, and these commands take plain numbers.
    let control = |command, argument: libc::c_int| unsafe {
        Errno::result(libc::fcntl(file.as_raw_fd(), command, argument))
    };
    // A writer that comes while we hold the lease sends us a signal, and this one is ignored.
    if fstatfs(file).is_ok_and(|it| is_remote(it.filesystem_type()))
        || control(F_SETSIG, libc::SIGURG).is_err()
    {
        return false;
    }
    let taken = control(libc::F_SETLEASE, libc::F_RDLCK);
    let _ = control(libc::F_SETLEASE, libc::F_UNLCK);
    taken == Err(Errno::EAGAIN)
}
