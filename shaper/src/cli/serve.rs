use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::attach::Placement;
use crate::error::require;
use crate::fleet::Address;
use crate::kernel::{Request, Target, privilege};
use crate::serve::{self, Config, Options, Settings};

const FLEET_NAME: &str = "shaper";

/// Serve Prometheus metrics and, with --config, keep interfaces attached to a policy file. With --fleet, share limits with other machines
#[derive(Args)]
pub struct Serve {
    /// The network interfaces, each a name or a set such as 'vnet*' [default: all that are attached]
    #[arg(value_name = "IFACE")]
    interfaces: Vec<String>,
    /// Attach with this policy, and follow it and the files that it names as they change
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to keep what must outlast a reboot [default: $STATE_DIRECTORY, or else /var/lib/shaper]
    #[arg(long, value_name = "DIR", requires = "config")]
    state: Option<PathBuf>,
    /// Run this for each flood's start and end, ban, used-up quota and failed reload, with the event as JSON on its standard input
    #[arg(long, value_name = "PROGRAM")]
    notify: Option<PathBuf>,
    /// Where to serve /metrics and /healthz
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9469")]
    listen: SocketAddr,
    /// How many of an interface's rules get series of their own, the oldest first
    #[arg(long, value_name = "N", default_value_t = 100)]
    metrics_rules: usize,
    /// Share the limits of rules with `fleet` through this Valkey or Redis server: redis://, rediss:// or unix://
    #[arg(long, value_name = "URL", env = "SHAPER_FLEET", hide_env_values = true)]
    fleet: Option<String>,
    /// Keeps fleets apart on one server
    #[arg(long, value_name = "NAME", env = "SHAPER_FLEET_NAME", default_value = FLEET_NAME)]
    fleet_name: String,
    /// Put the policy in force even if it cuts off the SSH session that this is started in
    #[arg(long, requires = "config")]
    force: bool,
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
        // An empty variable is how a unit or a manifest leaves it out.
        let url = self.fleet.as_deref().filter(|url| !url.is_empty());
        let name = if self.fleet_name.is_empty() { FLEET_NAME } else { &self.fleet_name };
        require!(
            url.is_some() || name == FLEET_NAME,
            "--fleet-name would be ignored: give the store's URL with --fleet or SHAPER_FLEET"
        );
        let fleet = url.map(|url| Address::new(url, name)).transpose()?;
        require!(
            self.config.as_ref().is_none_or(|path| path != "-"),
            "serve follows a file as it changes, which standard input does not: give a path"
        );
        privilege::require()?;
        self.interfaces.iter().try_for_each(|word| Target::find(word).map(drop))?;
        let request = Request { is_unattended: true, ..request };
        let settings = Settings { request, is_forced: self.force, has_fleet: fleet.is_some() };
        let state = self.state.unwrap_or_else(usual_state);
        let config = self.config.map(std::path::absolute).transpose()?;
        let state = std::path::absolute(state)?;
        let config = config.map(|path| Config { path, state, settings });
        if config.is_some() && self.interfaces.is_empty() {
            self.interfaces = serve::attached_interfaces()?;
            require!(
                !self.interfaces.is_empty(),
                "no interface is attached yet: name one, as in `shaper serve eth0 --config FILE`"
            );
        }
        self.interfaces.sort();
        self.interfaces.dedup();
        let Self { interfaces, notify, listen, metrics_rules, .. } = self;
        serve::run(Options { interfaces, config, notify, listen, metrics_rules, fleet })
    }
}

/// systemd may name several folders, with colons between them.
fn usual_state() -> PathBuf {
    let given = std::env::var_os("STATE_DIRECTORY").filter(|it| !it.is_empty());
    given
        .and_then(|it| std::env::split_paths(&it).next())
        .unwrap_or_else(|| "/var/lib/shaper".into())
}
