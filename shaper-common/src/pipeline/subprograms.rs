//! The way from one part of the pipeline to another.
//!
//! The verifier walks an ordinary function again for every path that calls it, and that is where loading
//! takes its time. It checks a global function once. A generic function cannot be global, so the stages
//! call each other's parts through this trait, and the eBPF crate puts a global function in between. Such a
//! function takes at most five pointers and plain numbers, and must return a number. One with nothing
//! to say gives whether it found all that it needed in the maps.

use types::*;

use super::{classify, count, groups, judge, look_up, sockets, tick};
use crate::abi::{
    Counter, Exceptions, Features, GroupId, Index, Line, Memory, RuleFlags, RuleId, Status,
    Threshold,
};
use crate::classify::{first_match, interface_roots};
use crate::fleet;
use crate::flood::{challenge, cookies, total};
use crate::limit::{self, Draw};
use crate::queue::{self, departure, discipline};
use crate::table::{Found, Key, admit, ban};

/// Those in the signatures, for whoever uses [`crate::with_subprograms`].
pub mod types {
    pub use crate::abi::{
        CachedRule, Cookie, Counts, Departure, Fingerprint, Frame, Outcome, Packet, Rule, Tick,
        Trees, Turn, Verdict,
    };
    pub use crate::flood::challenge::Record;
    pub use crate::flood::total::Answer;
    pub use crate::pipeline::look_up::Visit;
    pub use crate::queue::discipline::Ruling;
}

/// Hands the subprograms to the macro `$each`, each with the features that it is for. Before Linux 6.8
/// a global function is verified even if nothing calls it, so each has to test for those itself.
#[macro_export]
macro_rules! with_subprograms {
    ($each:ident) => {
        $each! {
            memory;

            [] fn begin_tick(tick: &mut Tick, key: u64, direction: u32) -> bool {
                tick::begin_tick(memory, tick, key, direction);
                true
            }
            [] fn load_rule(tick: &mut Tick, rule: &mut CachedRule, id: u32, line: u32) -> bool {
                tick::load_rule(memory, tick, rule, RuleId(id), Line(line)).is_some()
            }
            [] fn read_clock(tick: &mut Tick, rule: &mut CachedRule) -> bool {
                tick::read_clock(memory, tick, rule).is_some()
            }
            [] fn lend_line(tick: &Tick, line: &mut CachedRule, id: u32, rule: &Rule) -> bool {
                line.lend_to(RuleId(id), rule, tick);
                true
            }
            [] fn open_quick_path(tick: &Tick, rule: &mut CachedRule, line: u32) -> bool {
                tick::open_quick_path(tick, rule, Line(line));
                true
            }

            [LISTS RULES] fn choose_rule(tick: &Tick, packet: &Packet, fingerprint: &Fingerprint, is_enforcing: u32, interface: u32) -> u32 {
                classify::choose_rule(memory, tick, packet, fingerprint, (is_enforcing != 0, interface)).0
            }
            [INTERFACES] fn interface_roots(tick: &Tick, interface: u32, is_enforcing: u32, is_ipv6: u32) -> u64 {
                interface_roots(memory, tick, interface, (is_enforcing, is_ipv6))
            }
            [RULES] fn match_fields(tick: &Tick, packet: &Packet, fingerprint: &Fingerprint) -> u64 {
                classify::match_fields(memory, tick, packet, fingerprint)
            }
            [LISTS] fn match_lists(tick: &Tick, packet: &Packet) -> u32 {
                classify::match_lists(memory, tick, packet).0
            }
            [ADDRESSES] fn descend(packet: &Packet, array: u32, root: u32, is_by_destination: u32) -> u32 {
                let address = if is_by_destination == 0 { &packet.source } else { &packet.destination };
                Trees::descend(|array, index| memory.block(array, index), array, root, address, packet.is_ipv6())
            }
            [ADDRESSES] fn find_listing(tick: &Tick, packet: &Packet) -> u32 {
                let directory = &tick.sections.directories[usize::from(packet.is_ipv6())];
                directory.find(memory, tick.array, packet).map_or(RuleId::DEFAULT, |it| it.id).0
            }
            [ADDRESSES] fn search(tick: &Tick, packet: &Packet, fingerprint: &Fingerprint, root: u32) -> u32 {
                classify::search(memory, tick, packet, fingerprint, root)
            }
            [ADDRESSES] fn follow(packet: &Packet, fingerprint: &Fingerprint, array: u32, link: u32) -> u32 {
                classify::follow(memory, packet, fingerprint, array, link)
            }
            [ADDRESSES] fn match_clauses(packet: &Packet, fingerprint: &Fingerprint, array: u32, sieve: u32) -> u32 {
                first_match(memory, array, sieve, (packet, fingerprint), |block| memory.is_excepted(packet, array, block)).0
            }
            [EXCEPTIONS] fn is_excepted(packet: &Packet, array: u32, block: u32) -> bool {
                let root = memory.block(array, block).map_or(0, |it| it.start::<Exceptions>().root(packet));
                Trees::descend(|array, index| memory.block(array, index), array, root, &packet.source, packet.is_ipv6()) != 0
            }
            [EXCEPTIONS] fn leave_excepted(tick: &Tick, packet: &Packet, rules: u64) -> u64 {
                classify::leave_excepted(memory, tick, packet, rules)
            }

            [] fn look_up(tick: &mut Tick, rule: &CachedRule, packet: &Packet, counts: &Counts) -> u32 {
                look_up::source(memory, tick, rule, packet, counts)
            }
            [] fn draw_lots(tick: &mut Tick, admitted: u64) -> bool {
                tick.draw_lots(memory.misses(), memory.capacity(), admitted);
                true
            }
            [] fn admit(tick: &mut Tick, packet: &Packet, rule: u32, hash: u64, id: u64) -> u32 {
                look_up::admit(memory, tick, (packet, RuleId(rule)), Key { hash, id })
            }
            [] fn place_for(tick: &Tick, hash: u64, id: u64) -> u64 {
                admit::place_for(memory, tick, Key { hash, id }, |it: Index| memory.has_ban(tick, it.number())).0
            }
            [] fn has_ban(tick: &Tick, source: u32) -> bool {
                ban::is_in_force(memory, tick, source)
            }
            [] fn refresh_source(tick: &Tick, rule: &CachedRule, source: u32, is_calm: u32) -> u64 {
                look_up::refresh_source(memory, tick, rule, source, is_calm != 0).unwrap_or(0)
            }
            [WINDOWS] fn advance_windows(tick: &Tick, rule: &CachedRule, source: u32) -> bool {
                look_up::advance_windows(memory, tick, rule, source).is_some()
            }

            [] fn judge(tick: &mut Tick, rule: &mut CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> Verdict {
                judge::judge(memory, tick, rule, frame, source, outcome)
            }
            [] fn note_offence(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> bool {
                judge::note_offence(memory, tick, rule, frame, source, outcome).is_some()
            }
            [] fn charge_source(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> Verdict {
                judge::charge_source(memory, tick, rule, frame, source, outcome)
            }
            [BANS] fn strike(tick: &Tick, rule: &CachedRule, source: u32, offences: u64) -> u32 {
                let has_ban = |it: Index| memory.has_ban(tick, it.number());
                Found::numbered(memory, source).map_or(0, |it| ban::strike(tick, rule, it, offences, has_ban).bits())
            }

            [] fn count(counts: &mut Counts, rule: &CachedRule, frame: &Frame, source: u32, verdict: Verdict) -> Verdict {
                count::count(memory, counts, rule, frame, source, verdict)
            }
            [] fn count_in_ledger(counts: &mut Counts, rule: &CachedRule, frame: &Frame, source: u32, is_refused: u32) -> bool {
                count::count_in_ledger(memory, counts, (rule.drop_mark, frame.size), source, is_refused != 0).is_some()
            }

            [] fn note_drop(rule: &CachedRule, source: u32) -> bool {
                count::note_drop(memory, rule, source).is_some()
            }
            [FRAMING] fn put_on_line(tick: &Tick, rule: &CachedRule, frame: &mut Frame, stripped: u64) -> bool {
                let link_length = u64::from(frame.packet.network) + stripped;
                memory.plan(tick, rule.plan).map(|it| frame.size = it.framing.size(&frame.packet, frame.size, link_length)).is_some()
            }

            [GROUPS] fn meet_groups(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, turn: &mut Turn) -> bool {
                groups::meet(memory, tick, rule, frame, source, turn)
            }
            [GROUPS] fn ask_groups(tick: &Tick, rule: &CachedRule, frame: &Frame, turn: &mut Turn) -> bool {
                groups::ask(memory, tick, rule, frame, turn);
                true
            }
            [GROUPS] fn add_lag(tick: &Tick, rule: &CachedRule, frame: &Frame, id: u32, turn: &mut Turn) -> bool {
                queue::groups::add_lag(memory, (tick, rule), frame.size, GroupId(id as u16), turn).is_some()
            }
            [GROUPS] fn meet_group(tick: &Tick, rule: &CachedRule, frame: &Frame, id: u32, turn: &mut Turn) -> u32 {
                queue::groups::meet_totals(memory, (tick, rule), frame.size, GroupId(id as u16), turn).unwrap_or_default().0.into()
            }
            [GROUPS] fn refuse_in_group(tick: &Tick, rule: &CachedRule, source: u32, turn: &Turn) -> Verdict {
                groups::refuse(memory, tick, rule, source, turn);
                Verdict::GroupRate
            }
            [GROUPS] fn is_group_pressed(tick: &Tick, rule: &CachedRule) -> bool {
                memory.group_state(tick, rule.parent).pressed.is_pressing(tick.now.stamp())
            }
            [GROUPS] fn pay_groups(tick: &Tick, rule: &CachedRule, frame: &Frame, turn: &Turn) -> bool {
                groups::pay(memory, tick, rule, frame, turn);
                true
            }
            [GROUPS] fn serve(tick: &Tick, rule: &CachedRule, frame: &Frame, id: u32, turn: &Turn) -> bool {
                queue::groups::serve(memory, (tick, rule), frame.size, GroupId(id as u16), turn).is_some()
            }
            [GROUPS] fn charge_group(tick: &Tick, packets: u64, bytes: u64, id: u32, turn: &Turn) -> u32 {
                queue::groups::charge_totals(memory, tick, [packets, bytes], GroupId(id as u16), turn.now).unwrap_or_default().0.into()
            }

            // `link` has totals under any policy, so these are needed in part by all.
            [TOTALS] fn refund_credit(tick: &Tick, rule: & CachedRule) -> bool {
                total::refund_credit(memory, tick, rule).is_some()
            }
            [] fn load_totals(tick: &Tick, rule: &mut CachedRule) -> bool {
                total::load(memory, tick, rule).is_some()
            }
            [] fn prepare_total(tick: &Tick, rule: &mut CachedRule) -> bool {
                tick::prepare_total(memory, tick, rule).is_some()
            }
            [] fn refresh_total(tick: &Tick, rule: &CachedRule) -> bool {
                total::refresh_total(memory, tick, rule).is_some()
            }
            [] fn assess(tick: &Tick, rule: &mut CachedRule) -> bool {
                total::assess(memory, tick, rule).is_some() && memory.is_loaded(Features::TOTALS) && memory.size_batches(tick, rule)
            }
            [TOTALS] fn size_batches(tick: &Tick, rule: &mut CachedRule) -> bool {
                memory.state_of(tick, rule).map(|state| rule.size_batches(&state.total)).is_some()
            }
            [] fn note_visit(tick: &Tick, rule: &CachedRule, source: u32, visit: &Visit) -> bool {
                look_up::note_visit(memory, tick, rule, source, visit).is_some()
            }
            [] fn meet_total(tick: &Tick, rule: &mut CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> bool {
                judge::meet_total(memory, tick, rule, frame, source, outcome) == Some(true)
            }
            [] fn threshold_of(rule: &CachedRule, frame: &Frame, source: u32) -> u32 {
                total::threshold_of(memory, rule, frame, source).0.into()
            }
            [] fn meet_per_frame(tick: &Tick, rule: &CachedRule, frame: &Frame, threshold: u32, status: u64) -> Answer {
                total::meet_per_frame(memory, tick, rule, frame, (Threshold(threshold as u16), Status(status))).unwrap_or_default()
            }
            [] fn pay_total(tick: &Tick, rule: &mut CachedRule, frame: &Frame, source: u32) -> bool {
                total::pay(memory, tick, rule, frame, source).is_some()
            }
            [TOTALS] fn look_up_subnet(tick: &mut Tick, rule: &CachedRule, packet: &Packet) -> u32 {
                look_up::subnet(memory, tick, rule, packet)
            }
            [TOTALS] fn refresh_subnet(tick: &Tick, rule: &CachedRule, subnet: u32) -> bool {
                look_up::refresh_subnet(memory, tick, rule, subnet).is_some()
            }
            [TOTALS] fn is_subnet_pressed(tick: &mut Tick, rule: &CachedRule, packet: &Packet) -> bool {
                look_up::is_subnet_pressed(memory, tick, rule, packet)
            }
            [TOTALS] fn meet_subnet(rule: &CachedRule, frame: &Frame, source: u32, subnet: u32) -> bool {
                judge::meet_subnet(memory, rule, frame, source, subnet)
            }
            [TOTALS] fn charge_subnet(rule: &CachedRule, frame: &Frame, subnet: u32) -> bool {
                Found::numbered(memory, subnet).map(|it| limit::charge(&rule.subnet, it, &Draw::of(frame.size))).is_some()
            }
            [TOTALS] fn claim_profile(tick: &Tick, rule: &CachedRule) -> bool {
                let (owner, has_total) = (rule.grouping.owners[0], rule.flags.contains(RuleFlags::TOTAL));
                rule.flags.contains(RuleFlags::PROFILED)
                    && memory.profile(rule.id).is_some_and(|it| it.claim((rule.id, owner), has_total, tick.now))
            }
            [TOTALS] fn add_to_profile(tick: &Tick, rule: &CachedRule, fingerprint: &Fingerprint) -> bool {
                let is_in_flood = memory.state_of(tick, rule).is_some_and(|it| it.is_pressed(tick.now.stamp()));
                memory.profile(rule.id).map(|it| it.observe(fingerprint, is_in_flood, tick.now)).is_some()
            }
            [TOTALS] fn suspicion_of(fingerprint: &Fingerprint, rule: u32) -> u32 {
                memory.profile(RuleId(rule)).map_or(0, |it| it.suspicion(fingerprint).0)
            }

            [REPLIES] fn is_worth_asking(tick: &mut Tick, packet: &Packet) -> bool {
                sockets::is_worth_asking(memory, tick, packet)
            }
            [REPLIES] fn expect_replies(tick: &Tick, packet: &Packet) -> bool {
                memory.connections().map(|it| it.expect(&tick.keys, packet, tick.now)).is_some()
            }
            [COOKIES] fn note_syn(tick: &Tick, rule: &CachedRule, frame: &mut Frame, cookie: &mut Cookie) -> Record {
                sockets::note_syn(memory, tick, rule, frame, cookie).unwrap_or_default()
            }
            [COOKIES] fn challenge_for(tick: &Tick, packet: &Packet, periods_ago: u64) -> u32 {
                challenge::number(tick, packet, periods_ago)
            }
            [COOKIES] fn meets_challenge(tick: &Tick, packet: &Packet, sequence: u32) -> bool {
                sockets::meets_challenge(memory, tick, packet, sequence)
            }
            [COOKIES] fn fills_queue(tick: &Tick) -> bool {
                memory.cookies().is_some_and(|it| cookies::fills_queue(it, tick.now))
            }
            [COOKIES] fn charge_for_cookie(rule: &CachedRule, frame: &Frame, source: u32) -> bool {
                cookies::charge_source(memory, rule, frame, source).is_some()
            }
            [COOKIES] fn accept_cookie(tick: &Tick, counts: &mut Counts, packet: &Packet, rule: u32) -> u32 {
                sockets::accept_cookie(memory, tick, counts, packet, RuleId(rule)).0
            }
            [COOKIES] fn establish(tick: &mut Tick, packet: &Packet, rule: u32) -> bool {
                look_up::establish(memory, tick, packet, RuleId(rule)).is_some()
            }
            [ANSWERS] fn count_one(counts: &mut Counts, rule: u32, counter: u32) -> bool {
                count::add_one(memory, counts, RuleId(rule), Counter(counter as usize));
                true
            }

            [DISCIPLINE] fn regulate(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> Ruling {
                judge::regulate(memory, tick, rule, frame, source, outcome)
            }
            [SHARES] fn is_within_share(tick: &Tick, rule: &CachedRule, source: u32, departure: &mut Departure) -> bool {
                discipline::is_within_share(memory, tick, rule, source, departure) != Some(false)
            }
            [SHARES] fn charge_share(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32) -> bool {
                discipline::charge_share(memory, tick, rule, frame, source).is_some()
            }
            [QUEUES] fn measure_wait(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, outcome: &mut Outcome) -> bool {
                discipline::measure_wait(memory, tick, rule, frame, source, outcome).is_some()
            }
            [QUEUES] fn admit_to_queue(tick: &Tick, frame: &Frame, source: u32, outcome: &mut Outcome) -> Ruling {
                discipline::admit_to_queue(memory, tick, (frame, &outcome.times), source, &mut outcome.departure).unwrap_or_default()
            }
            [QUEUES] fn wait_ns(tick: &Tick, rule: &CachedRule, frame: &Frame, first_spent: i64, second_spent: i64) -> u64 {
                memory.plan(tick, rule.plan).map_or(0, |plan| departure::wait_ns(plan, rule, frame, [first_spent, second_spent]))
            }
            [QUEUES] fn enqueue(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32, departure: &mut Departure) -> Verdict {
                departure::enqueue(memory, tick, rule, frame, source, departure).unwrap_or_default()
            }

            [PORTIONS] fn take_portion(tick: &Tick, rule: &mut CachedRule) -> bool {
                fleet::take_portion(memory, tick, rule).is_some()
            }
            [PORTIONS] fn surcharge(tick: &Tick, rule: &CachedRule, frame: &Frame, source: u32) -> bool {
                fleet::surcharge(memory, tick, rule, frame, source).is_some()
            }
        }
    };
}

macro_rules! declare {
    ($memory:ident; $([$($feature:ident)*] fn $name:ident($($argument:ident: $kind:ty),*) -> $result:ty $body:block)*) => {
        /// Each method's default is that of the same name of [`Bodies`].
        pub trait Subprograms<'m>: Memory<'m> {$(
            #[inline]
            fn $name(self, $($argument: $kind),*) -> $result {
                Bodies(self).$name($($argument),*)
            }
        )*}

        /// What each subprogram does.
        pub struct Bodies<M>(pub M);

        impl<'m, M: Subprograms<'m>> Bodies<M> {$(
            #[inline(always)]
            pub fn $name(self, $($argument: $kind),*) -> $result {
                #[allow(unused_variables, reason = "a few need nothing from the maps")]
                let Self($memory) = self;
                $body
            }
        )*}
    };
}

with_subprograms!(declare);
