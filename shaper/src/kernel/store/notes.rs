//! What an attachment remembers beside its rules. This is a stored format, and outlasts an upgrade.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::policy::{Interfaces, Overlay};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Notes {
    /// What names the attachment, if it is to a set.
    pub interfaces: Option<Interfaces>,
    /// The name of a service's state, once that has given it the policy of its files.
    pub served_as: Option<String>,
    pub overlay: Overlay,
    /// The rules that have used their quotas up.
    pub over_quota: BTreeSet<String>,
}
