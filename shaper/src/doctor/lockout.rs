//! Denied prefixes that cover a default gateway.

use anyhow::Result;

use crate::error::shell_word;
use crate::kernel::{Attachment, Change, route};
use crate::policy::lists::Action;
use crate::policy::prefix::{Prefixes, Shown};

/// A warning for each gateway that is denied once `change` is made; with `among`, only for those
/// that lie in one of these prefixes.
pub fn denied_gateways(
    attachment: &Attachment,
    change: &Change,
    among: Option<&Prefixes>,
) -> Vec<String> {
    // The change may be in force, so a failure to look is only one more warning.
    find(attachment, change, among).unwrap_or_else(|error| {
        vec![format!("cannot check whether the default gateway is denied: {error:#}")]
    })
}

fn find(attachment: &Attachment, change: &Change, among: Option<&Prefixes>) -> Result<Vec<String>> {
    let (links, mut gateways, mut warnings) =
        (attachment.members()?.links(), Vec::new(), Vec::new());
    for link in &links {
        gateways.extend(route::gateways(link)?.into_iter().map(|gateway| (link, gateway)));
    }
    for (link, gateway) in gateways {
        if among.is_some_and(|prefixes| prefixes.covering(&gateway.into()).is_none()) {
            continue;
        }
        let entries = change.entries_covering(attachment.current(), gateway)?;
        // An entry that lapses does not exempt it: the drops would only come later.
        let is_allowed = entries.iter().any(|it| it.action == Action::Allow && it.lasts);
        let denial = entries.iter().find(|it| it.action == Action::Deny && !is_allowed);
        warnings.extend(denial.map(|denial| {
            format!(
                "denying {} drops all that {gateway}, the default gateway, sends to {link}: `shaper allow {} {gateway}` exempts it",
                Shown(denial.entry),
                shell_word(&link.name)
            )
        }));
    }
    Ok(warnings)
}
