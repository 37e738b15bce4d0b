//! What a fleet's members cost its server.

use redis::{Client, InfoDict};
use shaper::internals::fleet::Store;

use crate::heading;
use crate::support::Folder;
use crate::support::crowd::Crowd;

const SECONDS: f64 = 10.0;

pub fn run() {
    let columns =
        ["Members", "heavy sources each", "of one core", "µs a call", "MB", "of the total passed"];
    heading("Simulated members with one total, against one server", &columns);
    for (members, sources) in
        [(10, 256), (100, 0), (100, 81), (1000, 0), (1000, 8), (2000, 0), (3000, 0)]
    {
        let folder = Folder::new();
        let store = Store::start(folder.path("").as_ref(), &[""; 0]).unwrap();
        let demand = |member, _| if member % 10 == 0 { 1.0 } else { 0.0001 };
        let observed = Crowd { members, sources, demand }.run(&store.url(), SECONDS);
        let mut connection = Client::open(store.url()).unwrap().get_connection().unwrap();
        let info: InfoDict = redis::cmd("INFO").arg("all").query(&mut connection).unwrap();
        let number = |key: &str| info.get::<f64>(key).unwrap();
        let (busy, calls) = (
            number("used_cpu_user") + number("used_cpu_sys"),
            info.get::<String>("cmdstat_evalsha").unwrap(),
        );
        let calls: f64 = calls.split(['=', ',']).nth(1).unwrap().parse().unwrap();
        let settled = || {
            observed.passed.iter().filter(|(time, _)| *time > SECONDS / 2.0).map(|it| 100.0 * it.1)
        };
        println!(
            "| {members} | {sources} | {:.0}% | {:.0} | {:.0} | {:.0} to {:.0}% |",
            100.0 * busy / SECONDS,
            1e6 * busy / calls,
            number("used_memory_peak") / 1e6,
            settled().fold(f64::MAX, f64::min),
            settled().fold(0.0, f64::max),
        );
    }
}
