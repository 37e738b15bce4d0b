//! The way of most frames: the stages of [`super::decide`], as one straight run. It makes a call only to
//! search the lists, and for a rule that reads the clock.
//!
//! It gives up wherever anything has to be brought up to date, or a rule searched for: a new tick, a new source,
//! an unusual header. It charges and counts nothing before the last of those exits, so [`super::decide`] simply
//! starts again, with the frame's rule if that was found. It is compiled once for each tier and family, and so
//! never has to jump over a feature that is not loaded, nor to keep a register for one.

use core::hint::cold_path;

use bytemuck::Zeroable;

use super::classify::{Classified, by_ports};
use super::count;
use super::input::Input;
use super::subprograms::Subprograms;
use crate::abi::bits::{give_up_if, opaque_mut};
use crate::abi::{
    CACHED_RULES, CachedLimit, CachedRule, Conditions, Counts, Cpu, FIRST_RULES, Fate, Features,
    Fingerprint, GroupState, Hook, Line, Packet, PacketFlags, RuleFlags, RuleId, Size, Status,
    Threshold, Tick, TickKey, Total, Verdict,
};
use crate::classify::{may_be_excepted, may_be_listed, may_be_named};
use crate::flood::{cookies, replies};
use crate::limit::{self, Draw};
use crate::packet::{Extent, Family, InPlace, usual};
use crate::table::{self, Found, Lookup, ban};

/// Those under which more than `default` can take a frame.
const CHOICE: Features = Features::LISTS.union(Features::RULES);

/// Decides and counts a frame, unless that takes [`super::decide`]. `code` must be a constant.
#[inline(always)]
pub fn decide_quickly<'m>(
    memory: impl Subprograms<'m>,
    cpu: &mut Cpu,
    input: &impl Input,
    code: Features,
) -> Result<Verdict, Classified> {
    let (quick, mut classified) =
        (Quick { memory, code, hook: input.hook(), key: memory.tick_key() }, Classified::NOT_YET);
    let (bytes, framing) = input.in_place().ok_or(classified)?;
    let verdict = match usual::network(bytes, framing).ok_or(classified)? {
        (Family::Ipv4, network) => quick.run(cpu, (input, network, Family::Ipv4), &mut classified),
        (Family::Ipv6, network) => quick.run(cpu, (input, network, Family::Ipv6), &mut classified),
    };
    verdict.ok_or(classified)
}

#[derive(Clone, Copy)]
struct Quick<M> {
    memory: M,
    code: Features,
    hook: Hook,
    /// It is not compared with the tick's. On a stale tick the wrong rule may be found, but then that
    /// rule's key is stale too.
    key: TickKey,
}

/// A frame whose rule is known.
struct Case<'a> {
    tick: &'a mut Tick,
    rule: &'a mut CachedRule,
    counts: &'a mut Counts,
    packet: Packet,
    size: Size,
    id: RuleId,
}

impl<'m, M: Subprograms<'m>> Quick<M> {
    #[inline(always)]
    const fn has(self, feature: Features) -> bool {
        self.code.intersects(feature)
    }

    /// For one of [`Features::OPTIONAL`].
    #[inline(always)]
    fn uses(self, feature: Features) -> bool {
        self.has(feature) && self.memory.is_loaded(feature)
    }

    #[inline(always)]
    fn run(
        self,
        Cpu { tick, rules, counts, frame, .. }: &mut Cpu,
        (input, network, family): (&impl Input, usual::Network<impl InPlace>, Family),
        classified: &mut Classified,
    ) -> Option<Verdict> {
        let mut packet = Packet::zeroed();
        let transport = network.read(family, &mut packet)?;
        // It is so already, but the compiler loses sight of that.
        packet.flags.set(PacketFlags::IPV6, family == Family::Ipv6);
        let size = [1, input.plain_length(&packet)?];
        if self.hook == Hook::EGRESS {
            packet.turn_around();
        }
        give_up_if(self.asks(Features::COOKIES) && cookies::may_be_returned(tick, &packet))?;
        let (mut id, mut is_settled) = match self.list_of(tick, &packet, &mut frame.packet)? {
            RuleId::DEFAULT => self.best_by_fields(tick, &packet, &transport)?,
            list => (list, true),
        };
        if self.uses(Features::INTERFACES) {
            let own = self.memory.fields(tick.slot).sole_rule_of(input.interface())?;
            if own != RuleId::DEFAULT && !is_settled {
                (id, is_settled) = (own, true);
            }
        }
        let (id, rule, mut key) = if self.has(Features::ADDRESSES)
            && may_be_named(self.memory, tick, &packet)
            && !is_settled
        {
            let directory = &tick.sections.directories[usize::from(packet.is_ipv6())];
            let listing = directory.find(self.memory, tick.array, &packet)?;
            *classified = Classified(listing.id);
            let rule = self.cached(tick, rules, Line::of_plan(listing.plan))?;
            let key = rule.lend_briefly(listing, tick, &packet);
            (listing.id, rule, key)
        } else {
            if self.has(CHOICE) {
                *classified = Classified(id);
            }
            let rule = self.cached(tick, rules, Line::of_rule(id))?;
            let key = rule.grouping.key(&tick.keys, &packet);
            (id, rule, key)
        };
        if self.asks(Features::REPLIES)
            && rule.flags.contains(RuleFlags::PASSES_REPLIES)
            && replies::may_be_reply(&packet)
        {
            give_up_if(
                tick.lookups_left != 0 || self.memory.connections()?.expects(tick, &packet),
            )?;
        }
        if self.uses(Features::INTERFACES) && rule.flags.contains(RuleFlags::PER_INTERFACE) {
            let mut stand_in = packet;
            stand_in.become_interface(input.interface());
            key = rule.grouping.key(&tick.keys, &stand_in);
        }
        let case = Case { tick, rule, counts, packet, size, id };
        // Each arm gets its own copy of the rest. Joined, they would carry a source that may be missing,
        // and the verifier refuses to move a register that was never written.
        match table::find(self.memory, &mut case.tick.admission, key) {
            Lookup::Found(source) => self.judge_source(case, source),
            Lookup::Crowded if case.tick.admission.skips() => {
                self.judge(case, None, Status::UNKNOWN)
            }
            _ => None,
        }
    }

    /// Whether this hook may have to ask the sockets for a feature.
    #[inline(always)]
    fn asks(self, feature: Features) -> bool {
        self.has(feature) && self.hook != Hook::EGRESS
    }

    /// The list that has the packet's source; `default` for none. The search reads `copy`, so that the
    /// packet itself needs no place in memory.
    #[inline(always)]
    fn list_of(self, tick: &Tick, packet: &Packet, copy: &mut Packet) -> Option<RuleId> {
        if !self.has(Features::LISTS) || !may_be_listed(self.memory, tick, packet) {
            return Some(RuleId::DEFAULT);
        }
        cold_path();
        let may_be_dropped = tick.features.contains(Features::ADDRESSES.union(Features::DROPS));
        give_up_if(self.has(Features::ADDRESSES) && may_be_dropped)?;
        (copy.source, copy.flags) = (packet.source, packet.flags);
        Some(RuleId(self.memory.match_lists(tick, copy)))
    }

    /// The best of the rules that name no address, and whether that has `drop`.
    #[inline(always)]
    fn best_by_fields(
        self,
        tick: &mut Tick,
        packet: &Packet,
        transport: &impl InPlace,
    ) -> Option<(RuleId, bool)> {
        if !self.has(Features::RULES) {
            return Some((RuleId::DEFAULT, false));
        }
        let tables = self.memory.fields(tick.slot);
        let has_details = self.has(Features::DETAILS) && tick.features.contains(Features::DETAILS);
        let mut rules = by_ports(tables, packet, self.hook, has_details);
        let best = rules & rules.wrapping_neg();
        if has_details
            && self.hook != Hook::EGRESS
            && best & (tables.with_headers | tables.with_payload) != 0
        {
            let mut fingerprint = Fingerprint::zeroed();
            let extent = |has_payload| Extent { has_payload, has_options: false, segment_size: 0 };
            if rules & tables.with_headers != 0 {
                fingerprint.read(transport, packet, extent(false))?;
                rules &= tables.details.by_headers(&fingerprint);
            }
            if rules & tables.with_payload != 0 {
                fingerprint.read(transport, packet, extent(true))?;
                rules &= tables.details.by_payload(&fingerprint);
            }
        }
        let best = rules & rules.wrapping_neg();
        give_up_if(
            self.uses(Features::EXCEPTIONS)
                && best & tables.excepting != 0
                && may_be_excepted(self.memory, tick, packet),
        )?;
        let mut id = tick.guess.id;
        if best != tick.guess.rule {
            cold_path();
            id = tables.best(best);
            tick.guess.note_miss(best, id);
        }
        Some((id, rules & tables.drops != 0))
    }

    #[inline(always)]
    fn cached<'c>(
        self,
        tick: &mut Tick,
        rules: &'c mut [CachedRule; CACHED_RULES],
        line: Line,
    ) -> Option<&'c mut CachedRule> {
        let mut rule = &mut rules[line.place()];
        if self.has(CHOICE) {
            rule = opaque_mut(rule);
        }
        let key = self.key.at(line, self.hook);
        if rule.quick_key != key {
            cold_path();
            // Beside the code for totals, the registers that a call takes would cost every frame.
            give_up_if(self.has(Features::TOTALS) || rule.quick_key != !key)?;
            self.memory.read_clock(tick, rule);
        }
        Some(rule)
    }

    /// What a frame asks of its source's own account. A rule with a queue never gets here.
    #[inline(always)]
    fn own_draw(self, Case { rule, size, .. }: &Case) -> Draw {
        let height_mask = if self.has(Features::WINDOWS) { rule.height_mask } else { u64::MAX };
        Draw { size: rule.in_order(*size), height_mask, ..Draw::of(*size) }
    }

    #[inline(always)]
    fn judge_source(self, case: Case, source: Found<'m, M>) -> Option<Verdict> {
        let (rule, status) = (&*case.rule, source.entry.status());
        if !rule.is_ready(source, status, self.has(Features::WINDOWS)) {
            cold_path();
            let is_banned =
                self.has(Features::BANS) && status.is_banned() && status.is_fresh(rule.current);
            give_up_if(!is_banned || !ban::holds(source, case.tick, rule))?;
            return self.refuse(case, Some(source), Verdict::Banned);
        }
        if !limit::fits(&rule.source, source, &self.own_draw(&case)) {
            give_up_if(!status.is_offending())?;
            give_up_if(self.has(Features::BANS) && rule.flags.contains(RuleFlags::BANS))?;
            return self.refuse(case, Some(source), Verdict::SourceRate);
        }
        self.judge(case, Some(source), status)
    }

    /// Meets the limits beyond the source's own, and charges all.
    #[inline(always)]
    fn judge(self, case: Case, source: Option<Found<'m, M>>, status: Status) -> Option<Verdict> {
        let (has_totals, size) = (self.has(Features::TOTALS), case.size);
        if has_totals && size[1] > case.rule.standings[status.rank()].refused_above.into() {
            give_up_if(status != status.crowded_out())?;
            return self.refuse(case, source, Verdict::TotalRate);
        }
        if self.has(CHOICE) && case.rule.flags.contains(RuleFlags::DROP_ALL) {
            let is_denied = !self.has(Features::RULES) || case.id == RuleId::DENY;
            return match is_denied {
                true => self.refuse(case, source, Verdict::Denied),
                false => self.refuse(case, source, Verdict::Rule),
            };
        }
        give_up_if(source.is_some_and(|it| !it.entry.has_room(false, case.rule.drop_mark, size)))?;
        give_up_if(self.has(Features::PORTIONS) && status.is_spread())?;
        give_up_if(self.group_of(&case).is_some_and(|group| !group.has_credit(size)))?;
        if has_totals && case.rule.flags.contains(RuleFlags::TOTAL) {
            self.meet_total(&case, status)?;
        }
        if has_totals && case.rule.flags.contains(RuleFlags::SUBNET) {
            let key = case.rule.grouping.subnets().key(&case.tick.keys, &case.packet);
            match table::find(self.memory, &mut case.tick.admission, key) {
                Lookup::Found(subnet) => {
                    let standing = subnet.entry.status();
                    give_up_if(!case.rule.is_subnet_ready(standing))?;
                    if !limit::fits(&case.rule.subnet, subnet, &case.rule.subnet_draw(size, status))
                    {
                        give_up_if(!standing.is_offending())?;
                        return self.refuse(case, source, Verdict::SubnetRate);
                    }
                    self.charge_source(&case, source)?;
                    limit::charge(&case.rule.subnet, subnet, &Draw::of(size));
                    return self.pass(case, source, status);
                }
                Lookup::Crowded if case.tick.admission.skips() => {}
                _ => return None,
            }
        }
        self.charge_source(&case, source)?;
        self.pass(case, source, status)
    }

    #[inline(always)]
    fn group_of(self, Case { rule, .. }: &Case) -> Option<&'m GroupState> {
        (self.uses(Features::GROUPS) && rule.flags.contains(RuleFlags::GROUPED))
            .then(|| self.hook.direction().of(self.memory.group_states(rule.parent.place())))
    }

    /// Goes on only if the total has room, and has nothing to note of the frame.
    #[inline(always)]
    fn meet_total(self, Case { rule, size, id, .. }: &Case, status: Status) -> Option<()> {
        if rule.conditions.intersects(Conditions::BUSY.union(Conditions::SHARING)) {
            cold_path();
            give_up_if(status.is_established() || rule.conditions.contains(Conditions::SHARING))?;
        }
        let (treatment, limits) = (&rule.standings[status.rank()], &self.total_limits(rule));
        if !treatment.covers(limits, *size) {
            cold_path();
            give_up_if(treatment.threshold == Threshold::PER_FRAME)?;
            give_up_if(!treatment.fits(limits, self.total(*id)?, *size))?;
        }
        Some(())
    }

    /// A total in bytes is divided in shares, so a tier without those has none.
    #[inline(always)]
    fn total_limits(self, rule: &CachedRule) -> [CachedLimit; 2] {
        [
            rule.total[0],
            if self.has(Features::SHARES) { rule.total[1] } else { CachedLimit::zeroed() },
        ]
    }

    #[inline(always)]
    fn total(self, id: RuleId) -> Option<&'m Total> {
        let states = self.memory.first_states().get(id.among_first(FIRST_RULES)?)?;
        Some(&self.hook.direction().of(states).total)
    }

    /// The last exit: for a frame whose room another CPU has just taken.
    #[inline(always)]
    fn charge_source(self, case: &Case, source: Option<Found<'m, M>>) -> Option<()> {
        if let Some(source) = source
            && limit::charge(&case.rule.source, source, &self.own_draw(case)).is_none()
        {
            limit::refund(&case.rule.source, source, &self.own_draw(case));
            return None;
        }
        Some(())
    }

    #[inline(always)]
    fn pass(self, case: Case, source: Option<Found<'m, M>>, status: Status) -> Option<Verdict> {
        self.group_of(&case).inspect(|group| group.spend(case.size));
        let Case { rule, counts, size, id, .. } = case;
        if self.has(Features::TOTALS) && rule.flags.contains(RuleFlags::TOTAL) {
            let limits = &self.total_limits(rule);
            let treatment = &mut rule.standings[status.rank()];
            if !treatment.covers(limits, size) {
                cold_path();
                self.total(id).inspect(|total| treatment.top_up(limits, total, size));
            }
            treatment.spend(limits, size);
        }
        match source {
            Some(source) => source.entry.count(false, size),
            None => counts.untracked += size[0],
        }
        self.count_for_rule(counts, (id, size), Verdict::Pass, Fate::Passed);
        Some(Verdict::Pass)
    }

    #[inline(always)]
    fn refuse(self, case: Case, source: Option<Found<'m, M>>, verdict: Verdict) -> Option<Verdict> {
        let Case { tick, rule, counts, packet, size, id } = case;
        give_up_if(self.asks(Features::COOKIES) && cookies::is_due(tick, rule, &packet, verdict))?;
        let truncates = self.asks(Features::TRUNCATION) && self.uses(Features::TRUNCATION);
        give_up_if(truncates && cookies::may_truncate(tick, rule, &packet, verdict))?;
        match source {
            Some(it) => {
                give_up_if(!count::count_drop(counts, (it.index, it.entry), rule.drop_mark, size))?
            }
            None => counts.untracked += size[0],
        }
        if rule.flags.contains(RuleFlags::MONITOR) {
            cold_path();
            self.count_for_rule(counts, (id, size), verdict, Fate::WouldDrop);
            return Some(Verdict::Pass);
        }
        self.count_for_rule(counts, (id, size), verdict, Fate::Dropped);
        Some(verdict)
    }

    #[inline(always)]
    fn count_for_rule(
        self,
        counts: &mut Counts,
        (id, size): (RuleId, Size),
        verdict: Verdict,
        fate: Fate,
    ) {
        let (memory, counters) =
            ((self.memory, self.has(Features::ADDRESSES)), count::counters_for(verdict, fate));
        count::add(memory, counts, (id, self.hook.direction()), counters, size);
    }
}
