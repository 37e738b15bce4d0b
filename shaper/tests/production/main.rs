//! shaper among the tools that operators run it with. `cargo xtask test --full` provides those tools.

#[path = "../support/mod.rs"]
mod support;

mod answers;
mod devices;
mod dns;
mod docs;
mod fleet;
mod game;
mod keepers;
mod kubernetes;
mod monitoring;
mod packages;
mod privileges;
mod service;
mod sip;
mod terminal;
mod visitors;
mod web;

fn packaging(file: &str) -> String {
    support::repository().join("packaging").join(file).display().to_string()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}
