//! The benchmark. `cargo xtask bench` builds its eBPF programs, and runs it as root.

#[path = "../../tests/support/mod.rs"]
mod support;

mod chart;
mod control;
mod cookies;
mod cost;
mod features;
mod fleet;
mod live;
mod network;
mod picture;
mod queues;
mod recipes;
mod rig;
mod sets;

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let parts: [(&str, fn()); 15] = [
        ("cookies", cookies::run),
        ("cost", cost::run),
        ("recipes", recipes::run),
        ("sets", sets::run),
        ("network", network::run),
        ("carried", network::run_queues),
        ("countries", network::run_countries),
        ("features", features::run),
        ("live", live::run),
        ("control", control::run),
        ("fleet", fleet::run),
        ("latency", queues::run),
        ("shares", queues::run_shares),
        ("latency-chart", chart::draw_latency),
        ("picture", picture::run),
    ];
    for word in &wanted {
        parts
            .iter()
            .find(|(name, _)| name == word)
            .expect("run this through `cargo xtask bench`")
            .1();
    }
}

/// Starts a table in Markdown, for the docs.
fn heading(title: &str, columns: &[&str]) {
    println!(
        "\n{title}\n\n| {} |\n| --- |{}",
        columns.join(" | "),
        " ---: |".repeat(columns.len() - 1)
    );
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// A list of so many IPv4 addresses, spread over the whole space.
fn addresses(count: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..count).map(|_| format!("{}\n", std::net::Ipv4Addr::from_bits(random.u32(..)))).collect()
}
