//! Three members with a real server between them, and what gets past each in every second.

use std::ops::Range;

use redis::{Client, FromRedisValue};
use serde_json::Value;
use shaper::internals::Flow;
use shaper::internals::fleet::{Machine, Store};

use crate::support::*;

pub const TOTAL: f64 = 1500.0;
pub const POLICY: &str = "[rules.default]\ntotal-rate = '1500pps'\nfleet = true\n";

/// Offered and passed, in one second.
pub type Second = [f64; 2];

pub struct Member {
    pub machine: Machine,
    pub server: Option<Background>,
    pub policy: String,
}

impl Member {
    pub fn start(folder: &Folder, number: usize, policy: &str, url: &str) -> Self {
        let policy = folder.write(&format!("{number}.toml"), policy);
        let mut member = Self { machine: Machine::new().unwrap(), server: None, policy };
        member.serve(url);
        member
    }

    pub fn serve(&mut self, url: &str) {
        let mut serve =
            command(&format!("shaper serve lab0 --max-sources 32768 --config {}", self.policy));
        serve.env("SHAPER_FLEET", url).env("SSL_CERT_FILE", self.policy.clone() + ".pem");
        self.server = None;
        self.server = Some(self.inside(|| Background(serve.spawn().unwrap())));
    }

    pub fn inside<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        self.machine.run(job).unwrap()
    }

    pub fn run(&self, line: &str) -> Ran {
        self.inside(|| run(line))
    }

    /// Null until it is attached.
    pub fn stats(&self) -> Value {
        serde_json::from_str(&self.run("shaper stats lab0 --json").out).unwrap_or_default()
    }

    pub fn metrics(&self) -> String {
        self.metrics_if_served().unwrap()
    }

    pub fn metrics_if_served(&self) -> Option<String> {
        self.inside(|| Some(get(9469, "/metrics")?.1))
    }

    /// Stops its `serve`, and gives that one's log.
    pub fn log(&mut self) -> String {
        let server = self.server.take().unwrap();
        server.signal(nix::sys::signal::SIGTERM);
        server.wait().err
    }

    /// How many of a few frames from a source get past.
    pub fn passes(&self, source: std::net::Ipv4Addr) -> usize {
        lab::arrivals_of(&self.machine.wire, 3, source)
    }
}

pub struct Trio {
    pub members: [Member; 3],
    pub store: Store,
    pub folder: Folder,
}

impl Trio {
    pub fn new(policy: &str) -> Self {
        let folder = Folder::new();
        let store = Self::start_store(&folder);
        let members = [0, 1, 2].map(|number| Member::start(&folder, number, policy, &store.url()));
        for member in &members {
            eventually("all have joined", || member.stats()["fleet"]["members"] == 3);
        }
        // A new store grants nothing at first.
        sleep(1.75);
        Self { members, store, folder }
    }

    pub fn start_store(folder: &Folder) -> Store {
        Store::start(folder.path("").as_ref(), &[""; 0]).unwrap()
    }

    /// Sends a command to the store. Its words are parted by `|`.
    pub fn tell<T: FromRedisValue>(&self, line: &str) -> T {
        let mut connection = Client::open(self.store.url()).unwrap().get_connection().unwrap();
        redis::Cmd::new().arg(Vec::from_iter(line.split('|'))).query(&mut connection).unwrap()
    }

    /// Sends each member its flows for so many seconds. Gives each member's flows second by second.
    pub fn load<const N: usize>(
        &self,
        seconds: usize,
        flows: [[Flow; N]; 3],
    ) -> [[Vec<Second>; N]; 3] {
        let within = |flow: &Flow, second: usize| {
            let Range { start, end } = flow.during;
            Flow { during: start.max(second as f64)..end.min(second as f64 + 1.0), ..flow.clone() }
        };
        let cut = |flows: &[Flow; N]| {
            Vec::from_iter(flows.iter().flat_map(|it| (0..seconds).map(|n| within(it, n))))
        };
        let outcomes =
            Machine::load(self.members.iter().map(|it| &it.machine).zip(flows.each_ref().map(cut)))
                .unwrap();
        std::array::from_fn(|member| {
            std::array::from_fn(|flow| {
                let own = &outcomes[member][flow * seconds..][..seconds];
                own.iter().map(|it| [it.offered as f64, it.arrived as f64]).collect()
            })
        })
    }

    /// What passes on each member, in each second of floods of these rates.
    pub fn flood(&self, seconds: usize, rates: [f64; 3]) -> Vec<[f64; 3]> {
        let passed = self.load(seconds, rates.map(|pps| [forged(pps)]));
        (0..seconds).map(|second| passed.each_ref().map(|[flood]| flood[second][1])).collect()
    }
}

pub const ALWAYS: Range<f64> = 0.0..f64::MAX;

pub fn forged(pps: f64) -> Flow {
    Flow { pps, ..Flow::forged(ALWAYS) }
}

pub fn sum(passed: &[f64; 3]) -> f64 {
    passed.iter().sum()
}

pub fn is_near(got: f64, due: f64, tolerance: f64) -> bool {
    (got / due - 1.0).abs() <= tolerance
}
