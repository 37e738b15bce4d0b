//! Writes a policy to a slot and to block arrays that no frame reads yet.

use anyhow::Result;
use shaper_common::abi::StoredMode;

use super::change::{Change, interfaces_named_by};
use super::document::write_rules_while;
use super::handover::{Earlier, Written};
use super::open::Store;
use super::stored::{Part, Runtime, StoredPolicy};
use crate::compile;
use crate::kernel::sys::clock;

impl Store {
    /// Writes `base` with `change` to a free slot. Rules keep the identities that they have in
    /// `runtime` or in `suspended`.
    pub(super) fn write_slot(
        &self,
        number: usize,
        base: &StoredPolicy,
        change: Change,
        runtime: &mut Runtime,
        suspended: &StoredPolicy,
        earlier: &Earlier,
    ) -> Result<Written> {
        change.check(base)?;
        let (mut header, mut warnings, mut pending) =
            (self.header(base.slot), Vec::new(), Vec::new());
        let (mut of_rules, fields);
        of_rules = header.features;
        self.head().documents[number].set(base.documents);
        if let Some(mode) = change.mode {
            header.mode = StoredMode::new(mode);
        }
        let notes = change.notes.unwrap_or_else(|| base.notes.clone());
        if let Some(rules) = &change.rules {
            let (document, compiled) = write_rules_while((rules, &notes), || {
                self.meters().identify(rules, runtime, suspended)?;
                self.meters().carry_groups(base, rules, runtime)?;
                change.counted.inspect(|counted| runtime.ids.inherit(counted));
                runtime.interfaces = interfaces_named_by(rules)?;
                let time = (clock::clocks(), clock::now());
                Ok((
                    &*runtime,
                    compile::compile(
                        &rules.in_force(&notes.over_quota),
                        &runtime.ids,
                        time,
                        &runtime.interfaces,
                        |way, id| earlier.rule(way, id),
                    )?,
                ))
            })?;
            let array =
                self.arrays().add_compiled(number, Part::Rules, &compiled.blocks, &document)?;
            compiled.enter(&mut header, array);
            (of_rules, fields, warnings, pending) =
                (compiled.features, compiled.fields, compiled.warnings, compiled.pending);
        } else {
            fields = self.loaded().fields_of(base)?;
        }
        if let Some(lists) = &change.lists {
            header.lists =
                self.arrays().add_list(number, Part::Lists, lists, compile::lists::lasting)?;
            header.listed = lists.prefix_count() as u32;
        }
        if let Some(timed) = &change.timed {
            header.timed =
                self.arrays().add_list(number, Part::Timed, timed, compile::lists::timed)?;
        }
        let (rules, runtime) = match change.rules {
            Some(rules) => (rules, runtime.clone()),
            None => (base.rules.clone(), base.runtime.clone()),
        };
        header.features = compile::features_of(&header, of_rules);
        let policy = StoredPolicy {
            rules,
            notes,
            runtime,
            warnings,
            ..StoredPolicy::unread(self.head(), number, header)?
        };
        self.slots.write(number, bytemuck::bytes_of(&header));
        Ok(Written { policy, fields, pending })
    }
}
