//! Many members of a fleet that have no interface: each has its own connection, makes the real call four
//! times a second, and would pass its demand or its lease, whichever is less.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use shaper::internals::Address;
use shaper::internals::exchange::{Claim, Offer, ROUND, Report, Server};
use shaper_common::abi::{Lease, Nanos, Portion};
use tokio::time::{MissedTickBehavior, interval_at, sleep};

/// A member's demand at a time in seconds, as a part of the total.
pub type Demand = fn(member: usize, seconds: f64) -> f64;

pub struct Crowd {
    pub members: usize,
    /// How many heavy sources each reports.
    pub sources: usize,
    pub demand: Demand,
}

pub struct Observed {
    /// Every tenth of a second: the time, and the part of the total that all would pass.
    pub passed: Vec<(f64, f64)>,
    pub failures: usize,
}

impl Crowd {
    pub fn run(&self, url: &str, seconds: f64) -> Observed {
        let most = getrlimit(Resource::RLIMIT_NOFILE).unwrap().1;
        setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let leases: Rc<[Lease]> = bytemuck::zeroed_slice_box(self.members).into();
        let (start, failures) = (Instant::now(), Rc::new(Cell::new(0)));
        tokio::task::LocalSet::new().block_on(&runtime, async {
            for member in 0..self.members {
                let server = Server::new(Address::new(url, "crowd").unwrap());
                tokio::task::spawn_local(self.member(
                    member,
                    server,
                    start,
                    leases.clone(),
                    failures.clone(),
                ));
            }
            let mut passed = Vec::new();
            while start.elapsed().as_secs_f64() < seconds {
                sleep(Duration::from_millis(100)).await;
                let (now, time) = (since(start), start.elapsed().as_secs_f64());
                let each = leases
                    .iter()
                    .zip(0..)
                    .map(|(it, n)| it.at(now).fraction().min((self.demand)(n, time)));
                passed.push((time, each.sum()));
            }
            Observed { passed, failures: failures.get() }
        })
    }

    fn member(
        &self,
        number: usize,
        mut server: Server,
        start: Instant,
        leases: Rc<[Lease]>,
        failures: Rc<Cell<usize>>,
    ) -> impl Future<Output = ()> + use<> {
        let Self { members, sources, demand } = *self;
        async move {
            let first = start + ROUND.mul_f64(number as f64 / members as f64);
            let (mut clock, lease) = (interval_at(first.into(), ROUND), &leases[number]);
            clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
            let mut report =
                Report {
                    member: format!("member {number}"),
                    keep_ms: 60_000,
                    digest: 1,
                    sources: Vec::from_iter((0..sources).map(|n| Offer {
                        name: format!("in default 10.0.0.{n}"),
                        offered_us: 1000,
                    })),
                    cursor: "0-0".into(),
                    ..Report::default()
                };
            loop {
                clock.tick().await;
                let (sent, wanted) =
                    (since(start), demand(number, start.elapsed().as_secs_f64()).min(1.0));
                let other = (wanted * f64::from(Portion::WHOLE.0)) as u32;
                report.claims = vec![Claim {
                    total: "in:default".into(),
                    other,
                    held: lease.at(sent).0,
                    ..Claim::default()
                }];
                match server.exchange(&report).await {
                    Ok(answer) => answer.grants[0].enter(lease, sent),
                    Err(_) => failures.set(failures.get() + 1),
                }
            }
        }
    }
}

fn since(start: Instant) -> Nanos {
    Nanos(start.elapsed().as_nanos() as u64)
}
