//! What `/proc` says of other processes. Each answer is `None` where that cannot be read.

use std::ffi::OsStr;
use std::fs::File;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use nix::sys::stat::{major, minor};
use procfs::LockType;
use procfs::process::Process;

use crate::error::quoted;

/// The process that has locked this file, and its command line, for a message.
pub fn holder_of(file: &File) -> Option<String> {
    let file = file.metadata().ok()?;
    let device = (major(file.dev()), minor(file.dev()));
    let locks = procfs::locks().ok()?.into_iter();
    let holders = locks.filter(|it| it.lock_type == LockType::FLock && it.inode == file.ino());
    // Btrfs and overlayfs give a file another device number than its lock. Those who wait come after the holder.
    let process = holders.min_by_key(|it| (it.devmaj.into(), it.devmin.into()) != device)?.pid?;
    let mut words = Process::new(process).ok()?.cmdline().ok()?;
    let program = words.first_mut()?;
    *program = program.rsplit('/').next()?.to_owned();
    Some(format!("process {process}, {}", quoted(&words.join(" "))))
}

#[derive(Clone, Copy)]
pub struct SshSession {
    pub client: IpAddr,
    pub client_port: u16,
    pub server: Option<IpAddr>,
    pub server_port: u16,
}

/// The SSH session that runs this command. sudo drops the variables that tell of it, and they are
/// then found with a process further up. An empty one says that there is none.
pub fn ssh_session() -> Option<SshSession> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let value = std::iter::successors(Process::myself().ok(), parent).find_map(|process| {
        let variables = process.environ().ok()?;
        let named = |name| Some(variables.get(OsStr::new(name))?.to_string_lossy().into_owned());
        named("SSH_CONNECTION").or_else(|| named("SSH_CLIENT"))
    })?;
    let address = |word: &str| Some(word.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical());
    let words = Vec::from_iter(value.split(' '));
    Some(SshSession {
        client: address(words.first()?)?,
        client_port: words.get(1)?.parse().ok()?,
        server: address(words.get(2)?),
        server_port: words.last()?.parse().ok()?,
    })
}
