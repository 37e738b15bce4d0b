//! What keeps real clients working through a flood of forged addresses.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`total`] | One bucket for a whole rule: meeting it, and paying it |
//! | `standing` | How deep each kind of source may draw on that, tick by tick |
//! | `credit` | The tokens that a CPU takes from it in advance |
//! | `opening` | The tenth of it that established sources must leave to others |
//! | [`pace`] | The order among established sources |
//! | [`profile`] | How a flood's frames differ from those before it |
//! | [`challenge`], [`cookies`] | Letting a stranger prove its address |
//! | [`replies`] | Letting the machine's own connections by |

pub mod challenge;
pub mod cookies;
mod credit;
mod opening;
pub mod pace;
pub mod profile;
pub mod replies;
mod standing;
pub mod total;
