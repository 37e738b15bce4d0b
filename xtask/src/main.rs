//! `cargo xtask`: each task installs what it needs, with sudo where it must.

mod bench;
mod cargo;
mod dist;
mod ebpf;
mod layout;
mod picture;
mod setup;
mod stack;
mod suite;
mod test;
mod vm;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use vm::Kernel;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, tests, measures and packages shaper")]
enum Task {
    /// Rebuild the committed eBPF object
    BuildEbpf,
    /// Build shaper, and run its demo as root
    Demo,
    /// Run rustfmt and clippy, and check the committed object, its stack, its verifier's counts and the maps' layout
    Lint,
    /// Run the lints and tests that need only Rust and sudo, in a few minutes
    Test {
        /// Add the eBPF rebuild, outside programs, the package and virtual machines. Needs Debian 12
        #[arg(long)]
        full: bool,
        /// Only this machine's tests whose names contain one of these, and no lints
        filters: Vec<String>,
        /// The same as leaving out --full
        #[arg(long, hide = true, conflicts_with = "full")]
        no_vm: bool,
    },
    /// Test the packages: the .deb's service under systemd, the .rpm, the tarball, and the program in 128 MB
    Packages,
    /// Run the kernel tests in a virtual machine
    Vm {
        #[arg(long, default_values = ["6.1", "6.12"])]
        kernel: Vec<Kernel>,
        /// Only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Test real servers and their visitors in floods, on Linux 6.1
    Visitors,
    /// Measure shaper beside other limiters
    Bench {
        /// Only these parts
        parts: Vec<bench::Part>,
    },
    /// Draw docs/top.svg, from `shaper top` in a real flood
    Picture,
    /// Make static programs for x86-64 and arm64 in target/dist, each with a tarball, a .deb and an .rpm
    Dist {
        #[arg(long)]
        no_arm64: bool,
    },
    /// Run the static program for arm64, and the tests of its rates, in an emulated machine
    Arm64,
    #[command(hide = true)]
    Suite(suite::Suite),
}

fn main() -> Result<()> {
    let sh = &Shell::new()?;
    let task = Task::parse();
    // A virtual machine has no repository.
    if !matches!(task, Task::Suite(_)) {
        sh.change_dir(
            Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace"),
        );
    }
    match task {
        Task::BuildEbpf => ebpf::update(sh),
        Task::Demo => {
            Ok(setup::as_root(sh, &[], &cargo::build(sh, &["build", "--release"])?["shaper"])?
                .arg("demo")
                .run()?)
        }
        Task::Lint => test::lint(sh),
        Task::Test { full: false, filters, .. } => test::quick(sh, &filters),
        Task::Test { full: true, filters, .. } => test::full(sh, &filters),
        Task::Packages => test::packages(sh, dist::package(sh, false)?),
        Task::Vm { kernel, filters } => {
            kernel.into_iter().try_for_each(|kernel| test::in_machine(sh, kernel, &filters))
        }
        Task::Visitors => test::visitors(sh),
        Task::Suite(suite) => suite.run(sh),
        Task::Bench { parts } => bench::run(sh, &parts),
        Task::Picture => picture::draw(sh),
        Task::Dist { no_arm64 } => dist::package(sh, !no_arm64).map(drop),
        Task::Arm64 => test::on_arm64(sh),
    }
}
