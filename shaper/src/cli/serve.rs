use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::attach::Placement;
use crate::error::require;
use crate::kernel::privilege;
use crate::serve::{self, Reconciler};

/// Serve Prometheus metrics and, with --config, keep interfaces attached to a policy file
#[derive(Args)]
pub struct Serve {
    /// The network interfaces [default: all that are attached]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
    /// Attach with this policy, and follow it and the files that it names as they change
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9469")]
    listen: SocketAddr,
    /// How many of an interface's rules get series of their own, the oldest first
    #[arg(long, value_name = "N", default_value_t = 100)]
    metrics_rules: usize,
    #[command(flatten)]
    placement: Placement,
}

impl Serve {
    pub fn run(mut self) -> Result<()> {
        let request = self.placement.request();
        let places = request.mode.is_some() || request.capacity.is_some();
        require!(
            self.config.is_some() || !places,
            "--mode and --max-sources would be ignored: only --config makes serve attach"
        );
        let reconciler = self.config.map(|path| Reconciler::load(path, request)).transpose()?;
        privilege::require()?;
        if reconciler.is_some() && self.interfaces.is_empty() {
            self.interfaces = serve::attached_interfaces()?;
            require!(
                !self.interfaces.is_empty(),
                "no interface is attached yet: name one, as in `shaper serve eth0 --config FILE`"
            );
        }
        self.interfaces.sort();
        self.interfaces.dedup();
        serve::run(self.interfaces, reconciler, self.listen, self.metrics_rules)
    }
}
