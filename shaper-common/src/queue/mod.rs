//! Shaping: equal shares of a total, and frames that wait.
//!
//! shaper holds no frame. It gives each a time of departure, and the kernel's fq keeps it until then.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`shares`] | Dividing a total among its busy sources |
//! | [`groups`] | Dividing the totals of a tree among its rules |
//! | `codel` | Keeping a queue short |
//! | `flows` | Letting light flows past it, and keeping heavy ones apart |
//! | [`discipline`] | What all those make of a frame that fits its limits |
//! | [`departure`] | When that frame leaves |

mod codel;
pub mod departure;
pub mod discipline;
mod flows;
pub mod groups;
pub mod shares;
