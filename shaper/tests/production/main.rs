//! shaper among the tools that operators run it with. `cargo xtask test` provides those tools.

#[macro_use]
#[path = "../support/mod.rs"]
mod support;

mod answers;
mod devices;
mod docs;
mod keepers;
mod kubernetes;
mod monitoring;
mod package;
mod terminal;
mod web;

use std::env;

/// The path of a program, from the folders that xtask has unpacked or from the system's.
fn tool(name: &str) -> Option<String> {
    let folders =
        ["SHAPER_TOOLS", "PATH"].map(|variable| env::var(variable).unwrap_or_default()).join(":");
    env::split_paths(&folders)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
        .map(|path| path.display().to_string())
}

fn packaging(file: &str) -> String {
    support::repository().join("packaging").join(file).display().to_string()
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap()
}
