//! The one door to the kernel: the only user of aya and netlink.
//!
//! The interface holds all the state. Its hook keeps the program alive, the program its maps, and
//! the maps the policy's documents; nothing is pinned, and no file is kept.
//!
//! | Modules | Job |
//! | --- | --- |
//! | `netlink`, [`link`], [`tc`], [`queue`] | Devices, hooks, and the IFB device with its fq |
//! | [`program`], `maps` | Loading the programs, and finding their maps again |
//! | `edition`, [`store`], `change`, `stage`, `commit` | Reading the policy in force, and replacing it in one step |
//! | `attachment`, `install` | An interface that shaper holds, and how it comes to |
//! | [`listen`] | Events and samples |

mod attachment;
mod change;
pub mod clock;
mod commit;
mod edition;
pub mod ethtool;
mod install;
pub mod link;
pub mod listen;
pub mod lock;
mod maps;
mod netlink;
pub mod privilege;
pub mod program;
pub mod queue;
mod stage;
pub mod store;
pub mod tc;

use std::fmt;

pub use attachment::{Attachment, NotAttached, Presence};
pub use change::Change;
#[cfg(feature = "internals")]
pub use edition::read_rules;
pub use edition::{Edition, LiftedBan};
pub use install::{Installed, Request, detach, install};
use shaper_common::policy::mode;

/// The hook at which frames are decided.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Mode {
    Native = mode::NATIVE,
    Generic = mode::GENERIC,
    Tc = mode::TC,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Native, Self::Generic, Self::Tc];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Generic => "generic",
            Self::Tc => "tc",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}
