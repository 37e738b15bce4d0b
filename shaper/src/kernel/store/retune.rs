//! Changes the limits of one rule among thousands, without reading or compiling the others.
//!
//! It is a commit like any other: the rules' array is copied, one rule is changed in the copy, and one
//! word puts that in force.

use anyhow::Result;
use shaper_common::abi::{
    ActiveSlot, Block, Direction, Directory, Documents, Head, Listing, POLICY_SLOTS,
    RULES_IN_BLOCK, Rule as CompiledRule, Sections,
};

use super::commit::Prepared;
use super::document::Excerpt;
use super::handover::{Earlier, Written};
use super::maps::{self, Maps};
use super::notes::Notes;
use super::open::Store;
use super::state::State;
use super::stored::{Blocks, Part, StoredPolicy, is_our_layout};
use super::waits::check_waits;
use crate::compile::ids::Identity;
use crate::compile::plans::Plans;
use crate::compile::terms::Terms;
use crate::compile::{self, directory};
use crate::kernel::sys::clock;
use crate::policy::prefix::to_words;
use crate::policy::{DEFAULT, Item, Rule, Rules};
use crate::region::Region;

/// A shorter document is read whole in a few milliseconds.
const LONG_DOCUMENT: u64 = 1 << 16;
/// Each change may add a plan, and only compiling all rules leaves out those that none has.
const MOST_PLANS: u32 = 4096;

/// A store whose rules are unread, and which so can do nothing else.
pub struct Retuner(Store);

impl Retuner {
    /// None unless the policy is large, and there is no trial and nothing to sweep. The caller holds the lock.
    pub fn open(maps: Maps) -> Result<Option<Self>> {
        let head: Region<Head> = maps.region(maps::HEAD)?;
        let documents =
            head[0].documents.iter().map(|it| it.get()).filter(|it| *it != Documents::default());
        let is_plain = is_our_layout(&head[0])
            && ActiveSlot(head[0].active.get()).deadline().is_none()
            && matches!(documents.collect::<Vec<_>>()[..], [[rules, ..]] if rules.length > LONG_DOCUMENT);
        is_plain
            .then(|| Store::open_with(maps, |head, header| State::unread(head, header)).map(Self))
            .transpose()
    }

    /// For its hooks to be checked.
    pub fn store(&self) -> &Store {
        &self.0
    }

    /// Puts what `edit` makes of a rule in force, and gives that. If it makes nothing, or changes more than
    /// limits, this changes nothing, and gives none.
    pub fn retune(
        self,
        name: &str,
        edit: impl FnOnce(&Rules) -> Result<Option<Rule>>,
    ) -> Result<Option<Rule>> {
        let Self(mut store) = self;
        let state = store.state.clone();
        let (base, alone) = (&*state.current, |rule: &Rule| {
            Rules::from_iter([(name.to_owned(), rule.clone().into())])
        });
        let Some(document) = base.document(Part::Rules).filter(|_| name != DEFAULT) else {
            return Ok(None);
        };
        let Some(mut excerpt) = Excerpt::<Identity>::of(&document, name)? else { return Ok(None) };
        if excerpt.rule.has_links() || excerpt.rule.suspended || excerpt.rule.quota.is_some() {
            return Ok(None);
        }
        let Some(rule) = edit(&alone(&excerpt.rule))? else { return Ok(None) };
        let has_room = base.header.sections.iter().all(|it| it.plan_count < MOST_PLANS);
        let item = Item::rule(name);
        let lapses = excerpt.notes().overlay.lapses_of(&item).next().is_some();
        if !has_room
            || lapses
            || rule.fleet
            || !compile::differ_only_in_limits(&excerpt.rule, &rule)
        {
            return Ok(None);
        }
        if rule != excerpt.rule {
            check_waits(&alone(&rule))?;
            let (before, identity) = (excerpt.rule.to_fields(), excerpt.identity.clone());
            if let Notes { served_as: Some(_), overlay, .. } = excerpt.notes() {
                overlay.cover_one(&item, before, &rule.to_fields());
            }
            let Some(written) = write(&store, base, (&rule, &identity), &excerpt.with(&rule)?)?
            else {
                return Ok(None);
            };
            store.switch_to(Prepared::settled(written))?;
            // The change is made, and the next command sweeps too.
            let _ = store.sweep();
        }
        Ok(Some(rule))
    }
}

/// Writes a copy of `base` with this rule to the next slot.
fn write(
    store: &Store,
    base: &StoredPolicy,
    (rule, identity): (&Rule, &Identity),
    document: &[u8],
) -> Result<Option<Written>> {
    let (earlier, id, now) = (Earlier::new(None, [base].into_iter()), identity.id(), clock::now());
    let (mut header, number) = (store.header(base.slot), (base.slot + 1) % POLICY_SLOTS);
    let (kept, mut plan_blocks, mut changes, mut pending) =
        (header.sections[0].plans, Vec::<Block>::new(), Vec::new(), Vec::new());
    for (way, sections) in Direction::BOTH.into_iter().zip(&mut header.sections) {
        let Some(previous) = earlier.rule(way, id) else { continue };
        let all = (0..sections.plan_count).filter_map(|plan| base.terms(way, plan));
        let (mut plans, draft) =
            (Plans::with(way, now, all.collect()), Terms::new(rule, id, way, clock::clocks()));
        let compiled =
            plans.add((id, identity.owners()), draft, Some(previous), previous.rule.is_listed != 0);
        (sections.plans, sections.plan_count) =
            (kept + plan_blocks.len() as u32, plans.all.len() as u32);
        plan_blocks.extend(plans.blocks().into_flattened());
        changes.push((*sections, compiled));
        pending.append(&mut plans.pending);
    }
    let Some(old) = base.blocks(Part::Rules) else { return Ok(None) };
    let fill = |new: &Blocks| {
        new.copy_from(old, kept as usize);
        new.write(kept as usize, bytemuck::cast_slice(&plan_blocks));
        changes
            .iter()
            .for_each(|(sections, compiled)| patch(new, sections, (rule, identity), compiled));
    };
    store.head().documents[number].set(base.documents);
    let array = store.arrays().add(
        number,
        Part::Rules,
        (kept as usize + plan_blocks.len(), fill),
        document,
    )?;
    compile::move_rules(&mut header, array);
    store.slots.write(number, bytemuck::bytes_of(&header));
    let policy = StoredPolicy::unread(store.head(), number, header)?;
    Ok(Some(Written { policy, fields: store.loaded().fields_of(base)?, pending }))
}

/// Puts a compiled rule in its place, and in those of its prefixes.
fn patch(
    blocks: &Blocks,
    sections: &Sections,
    (rule, identity): (&Rule, &Identity),
    compiled: &CompiledRule,
) {
    let id = identity.id().0 as usize;
    let place = sections.rules as usize + id / RULES_IN_BLOCK;
    let mut rules: [CompiledRule; RULES_IN_BLOCK] = blocks.read(place);
    rules[id % RULES_IN_BLOCK] = *compiled;
    blocks.write(place, bytemuck::bytes_of(&rules));
    for prefix in rule.source.iter().chain(rule.destination.iter()) {
        let (is_ipv6, length) = (prefix.addr().is_ipv6(), prefix.prefix_len());
        let table = &sections.directories[usize::from(is_ipv6)];
        if length != 0 && table.lengths.contains(&length) {
            let (block, _) =
                table.home(Directory::prefix(&to_words(prefix.addr()), is_ipv6, length));
            let place = (table.first_block + block) as usize;
            let listings: [Listing; Directory::LISTINGS_IN_BLOCK] = blocks.read(place);
            let update = |it: Listing| {
                if it.id == identity.id() { directory::updated(it, compiled, is_ipv6) } else { it }
            };
            blocks.write(place, bytemuck::bytes_of(&listings.map(update)));
        }
    }
}
