//! `cargo xtask`: each task installs what it needs, with sudo where it must.

mod ebpf;
mod setup;
mod vm;

use std::path::Path;

use anyhow::Result;
use clap::Parser;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Builds, tests, measures and packages shaper")]
enum Task {
    /// Rebuild the committed eBPF object
    BuildEbpf {
        /// Only check that the committed object is what the source builds to
        #[arg(long)]
        check: bool,
    },
    Run {
        #[arg(long)]
        kernel: vm::Kernel,
        script: String,
        programs: Vec<std::path::PathBuf>,
    },
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(
        Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace"),
    );
    match Task::parse() {
        Task::BuildEbpf { check: false } => ebpf::update(&sh),
        Task::BuildEbpf { check: true } => ebpf::check(&sh),
        Task::Run { kernel, script, programs } => kernel.run(&sh, &programs, &script),
    }
}
