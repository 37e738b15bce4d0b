//! A real Prometheus, the alert rules and the dashboard.

use serde_json::Value;
use shaper::internals::Flow;
use shaper::internals::fleet::Store;

use crate::support::*;
use crate::{packaging, read};

#[test]
#[ignore = "needs root, iproute2, promtool, prometheus, valkey-server"]
fn prometheus_scrapes_serve_and_every_query_has_data() {
    let (lab, folder) = (Lab::new(), Folder::new());
    let store = Store::start(folder.path("").as_ref(), &[""; 0]).unwrap();
    let policy = folder.write(
        "policy.toml",
        "[rules.default]\nrate = '100pps'\ntotal-rate = '50pps'\nout-total-rate = '50pps'\nfleet = true\nwarm-up = '9s'\nparent = 'g'\n[groups.g]\ntotal-rate = '1kpps'",
    );
    let _server =
        Background::quiet(&format!("shaper serve lab0 --config {policy} --fleet {}", store.url()));
    eventually("shaper answers", || get(9469, "/healthz").is_some());
    feed("promtool check metrics", get(9469, "/metrics").unwrap().1).ok();
    let alerts = packaging("monitoring/alerts.yaml");
    ok(&format!("promtool check rules {alerts}"));

    let scrape = "{job_name: shaper, static_configs: [{targets: ['127.0.0.1:9469']}]}";
    let config = folder.write("prometheus.yaml", format!("global: {{scrape_interval: 1s, evaluation_interval: 1s}}\nrule_files: [{alerts}]\nscrape_configs: [{scrape}]"));
    let _prometheus = Background::quiet(&format!(
        "prometheus --config.file={config} --storage.tsdb.path={} --web.listen-address=127.0.0.1:9090",
        folder.path("data")
    ));
    let has_data = |query: &str| {
        let mut command = command("promtool query instant http://127.0.0.1:9090");
        command.arg(query);
        finish(command, b"").out.contains("=>")
    };
    let dashboard: Value =
        serde_json::from_str(&read(&packaging("monitoring/dashboard.json"))).unwrap();
    let queries: Vec<_> = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
        .collect();
    assert!(queries.len() > 8);
    lab.during([Flow::steady(OFFENDER, 1000.0, 0.0..1.0)], || {
        for query in queries {
            let query = query["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "1m")
                .replace("$instance", ".*")
                .replace("$interface", ".*");
            eventually(&query, || has_data(&query));
        }
        eventually("an alert is raised", || has_data("ALERTS{alertname='ShaperTotalRateReached'}"));
    });
    let rules = read(&alerts);
    for metric in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("shaper_"))
    {
        assert!(has_data(metric), "the alerts use {metric}, which has no data");
    }
}
