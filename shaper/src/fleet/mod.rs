//! One budget across several machines, through a Valkey or Redis server.
//!
//! No frame waits for any of this. Four times a second, each *member*, which is an interface, sends the
//! server one report and writes the answer to its maps. What it wrote lapses by itself.
//!
//! "The store" here is that server, while `Attachment::store` is the maps. Each module imports only from
//! those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `address` | The server's URL, and keeping its password out of sight |
//! | `exchange`, `exchange.lua` | The one call, and what the server does with it |
//! | `shared_rules` | The rules that hold across the fleet, each of which is an *shared_rule* |
//! | `disputes` | Whether other members have the same |
//! | `table_scan` | What the sources in the table have offered since the last round |
//! | `totals`, `heavy`, `bans` | Leases, the weights of sources that reach several members, and bans |
//! | `member` | One interface's round |
//! | `service` | The thread that runs the rounds |

mod address;
mod bans;
mod disputes;
pub mod exchange;
mod heavy;
mod member;
mod service;
mod shared_rules;
mod table_scan;
mod totals;

pub use address::Address;
pub use member::leave;
pub use service::Service;
