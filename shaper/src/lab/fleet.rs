//! Several throwaway networks side by side, and a Valkey or Redis server that they share.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sched::{CloneFlags, setns};

use super::wire::{Flow, Outcome, Wire};

/// A process that is killed with its owner.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A server that listens only on a socket in a folder, and saves nothing.
pub struct Store {
    pub socket: PathBuf,
    pub process: Process,
}

impl Store {
    /// The one of the two that is installed.
    pub fn program() -> Result<&'static str> {
        let is_there = |name: &&str| Command::new(name).arg("--version").output().is_ok();
        ["valkey-server", "redis-server"].into_iter().find(is_there).context(
            "a fleet needs a server: install valkey-server or redis-server, as with `apt install redis-server`",
        )
    }

    pub fn start(folder: &Path, options: &[impl AsRef<OsStr>]) -> Result<Self> {
        let (program, socket) = (Self::program()?, folder.join("store"));
        let mut server = Command::new(program);
        server.args(["--port", "0", "--save", "", "--unixsocket"]).arg(&socket).args(options);
        let mut process = Process(server.current_dir(folder).stdout(Stdio::null()).spawn()?);
        while UnixStream::connect(&socket).is_err() {
            ensure!(process.0.try_wait()?.is_none(), "{program} has failed to start");
            thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { socket, process })
    }

    pub fn url(&self) -> String {
        format!("unix://{}", self.socket.display())
    }
}

/// A [`Wire`] in a network namespace that any thread can work in.
pub struct Machine {
    pub wire: Wire,
    namespace: File,
}

impl Machine {
    pub fn new() -> Result<Self> {
        let make =
            || Ok(Self { wire: Wire::new()?, namespace: File::open("/proc/thread-self/ns/net")? });
        thread::spawn(make).join().map_err(|_| anyhow!("cannot make a network"))?
    }

    /// The commands that `job` starts stay in this machine.
    pub fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> Result<T> {
        let inside = || Ok(setns(&self.namespace, CloneFlags::CLONE_NEWNET).map(|()| job())?);
        thread::scope(|scope| scope.spawn(inside).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Sends each machine its flows, all at once.
    pub fn load<'a>(
        all: impl IntoIterator<Item = (&'a Self, Vec<Flow>)>,
    ) -> Result<Vec<Vec<Outcome>>> {
        thread::scope(|scope| {
            let start = |(machine, flows): (&'a Self, Vec<Flow>)| {
                scope.spawn(move || machine.wire.run(&[&flows]))
            };
            let senders = Vec::from_iter(all.into_iter().map(start));
            senders
                .into_iter()
                .map(|it| it.join().map_err(|_| anyhow!("a sender panicked"))?)
                .collect()
        })
    }
}
