//! `cargo xtask`: each task installs what it needs, with sudo where it must.

mod bench;
mod cargo;
mod dist;
mod ebpf;
mod layout;
mod setup;
mod stack;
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
    /// Run rustfmt and clippy, and check the committed object, its stack and the maps' layout
    Lint,
    /// Run the lints, the tests, and kernel tests again on Linux 6.1 and 6.12
    Test {
        /// Leave out the virtual machines
        #[arg(long)]
        no_vm: bool,
    },
    /// Run the kernel tests in a virtual machine
    Vm {
        #[arg(long, default_values = ["6.1", "6.12"])]
        kernel: Vec<Kernel>,
        /// Only the tests whose names contain one of these
        filters: Vec<String>,
    },
    /// Measure shaper beside other limiters
    Bench {
        /// Only these parts
        parts: Vec<bench::Part>,
    },
    /// Make a .deb and a tarball in target/dist
    Dist,
}

fn main() -> Result<()> {
    let sh = &Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace"),
    );
    match Task::parse() {
        Task::BuildEbpf => ebpf::update(sh),
        Task::Demo => {
            Ok(setup::as_root(sh, &[], &cargo::build(sh, &["build", "--release"])?["shaper"])?
                .arg("demo")
                .run()?)
        }
        Task::Lint => test::lint(sh),
        Task::Test { no_vm } => {
            test::lint(sh)?;
            test::here(sh)?;
            if no_vm { Ok(()) } else { test::on_both_kernels(sh) }
        }
        Task::Vm { kernel, filters } => kernel
            .into_iter()
            .try_for_each(|kernel| test::in_machines(sh, kernel, &[&filters.join(" ")])),
        Task::Bench { parts } => bench::run(sh, &parts),
        Task::Dist => dist::package(sh).map(drop),
    }
}
