//! The one door to the kernel: the only user of aya and netlink.
//!
//! The interface holds all the state. Its hook keeps the program alive, the program its maps, and
//! the maps the policy's documents; nothing is pinned, and no file is kept.
//!
//! Each module imports only from those above it.
//!
//! | Module | Job |
//! | --- | --- |
//! | `sys` | Netlink, devices, clocks and locks |
//! | `store` | The programs and their maps: reading the policy in force, and replacing it in one step |
//! | `hooks` | What is on XDP and tc, and the queue's devices |
//! | `target`, `scope` | The interfaces that a word names, and their locks |
//! | `attachment` | An interface that shaper holds, or a set of them |
//! | `upper_devices` | The devices on top of those |
//! | [`bypass`], `modes`, `placement` | Ways round an interface; which hook is to decide; handing frames to it |
//! | `install`, `joining` | Attaching and detaching; more members for a set |
//! | [`listen`] | Events and samples |

mod attachment;
pub mod bypass;
mod hooks;
mod install;
mod joining;
pub mod listen;
mod modes;
mod placement;
mod scope;
mod store;
mod sys;
mod target;
mod upper_devices;

pub use attachment::{Attachment, NotAttached};
#[cfg(feature = "internals")]
pub use hooks::clsact::put_decider as put_filter;
pub use hooks::on_link::LinkHooks;
pub use hooks::tc::{has_only_ingress, has_tcx};
pub use install::{Installed, Request, Standby, detach, install};
pub use joining::Joining;
pub use modes::{drawback_of_native, obstacle_to_answers};
pub use shaper_common::abi::Mode;
pub use store::admitter::Admitter;
pub use store::change::{Change, with_lists_of};
#[cfg(feature = "internals")]
pub use store::document::read_rules;
pub use store::open::Store;
pub use store::program;
pub use store::stored::{LASTING, LiftedBan, Part, StoredPolicy};
pub use store::waits::check_waits;
pub use sys::lock::Lock;
pub use sys::{clock, ethtool, lease, link, netlink::LinkMonitor, privilege, process, route};
pub use target::Target;
