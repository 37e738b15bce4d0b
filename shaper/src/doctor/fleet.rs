//! Rules that are meant for a fleet, on an interface that is not in touch with one.

use super::finding::Finding;
use crate::error::shell_word;
use crate::kernel::Attachment;

pub(super) fn finding(attachment: &Attachment) -> Option<Finding> {
    let (fleet, link) = (attachment.store.fleet_report()?, shell_word(&attachment.name()));
    Some(match (fleet.connected, fleet.served) {
        (true, _) => Finding::good("fleet", fleet.to_string()),
        (_, true) => {
            Finding::caution("fleet", fleet.to_string(), "start the store, or mend its URL")
        }
        _ => {
            Finding::caution("fleet", fleet.to_string(), format!("shaper serve {link} --fleet URL"))
        }
    })
}

/// The warning for a command that has just changed the policy.
pub fn without_fleet(attachment: &Attachment) -> Option<String> {
    let is_unserved = !attachment.store.fleet_report()?.served;
    finding(attachment).filter(|_| is_unserved).map(|it| it.warning())
}
