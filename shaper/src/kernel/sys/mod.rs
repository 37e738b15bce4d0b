//! Thin wrappers of system calls, which know nothing of policies.

pub mod bpf;
pub mod clock;
pub mod ethtool;
pub mod lease;
pub mod link;
mod link_message;
pub mod lock;
pub mod netlink;
pub mod nftables;
pub mod privilege;
pub mod process;
pub mod route;
pub mod steering;
mod traits;
pub mod veth;
