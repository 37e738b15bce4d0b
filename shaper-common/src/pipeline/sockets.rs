//! Where the machine's own sockets have a say: replies, and proofs of an address.

use super::input::{Input, Proof};
use super::subprograms::Subprograms;
use crate::abi::{
    CachedRule, Cookie, CookieKind, Counter, Counts, Features, Frame, Packet, RuleFlags, RuleId,
    Tick, Verdict,
};
use crate::flood::challenge::{self, Record};
use crate::flood::{cookies, replies};

/// Whether the rule lets the frame by as a reply. It is then charged to no limit, or a download would
/// use up the total for everyone else.
#[inline(always)]
pub(super) fn is_free_reply<'m>(
    memory: impl Subprograms<'m>,
    tick: &mut Tick,
    rule: &CachedRule,
    (input, packet): (&impl Input, &Packet),
) -> bool {
    let is_reply = memory.is_loaded(Features::REPLIES)
        && rule.flags.contains(RuleFlags::PASSES_REPLIES)
        && memory.is_worth_asking(tick, packet)
        && input.is_reply(packet);
    if is_reply {
        memory.expect_replies(tick, packet);
    }
    is_reply
}

#[inline(always)]
pub fn is_worth_asking<'m>(memory: impl Subprograms<'m>, tick: &mut Tick, packet: &Packet) -> bool {
    replies::may_be_reply(packet)
        && memory.connections().is_some_and(|it| replies::is_worth_asking(it, tick, packet))
}

/// Establishes a source that meets a challenge or returns a cookie: under its SYN's rule, and under this frame's.
#[inline(always)]
pub(super) fn check_cookie<'m>(
    memory: impl Subprograms<'m>,
    (tick, counts): (&mut Tick, &mut Counts),
    rule: RuleId,
    (input, packet): (&impl Input, &Packet),
) {
    if memory.is_loaded(Features::COOKIES)
        && cookies::may_be_returned(tick, packet)
        && let proof = input.proof()
        && (proof == Proof::COOKIE
            || proof.sequence().is_some_and(|it| memory.meets_challenge(tick, packet, it)))
    {
        let sender = memory.accept_cookie(tick, counts, packet, rule.0);
        memory.establish(tick, packet, sender);
        memory.establish(tick, packet, rule.0);
    }
}

/// Whether a RST with this sequence number proves its source. Its SYN may then pass.
#[inline(always)]
pub fn meets_challenge<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    packet: &Packet,
    sequence: u32,
) -> bool {
    let is_of = |periods_ago| {
        challenge::is_answer(sequence, memory.challenge_for(tick, packet, periods_ago))
    };
    (is_of(0) || is_of(1)) && memory.cookies().map(|it| it.note_proof(tick, packet)).is_some()
}

/// Counts the cookie that the packet returns, and gives the rule that sent it, or else the packet's own.
#[inline(always)]
pub fn accept_cookie<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    counts: &mut Counts,
    packet: &Packet,
    own: RuleId,
) -> RuleId {
    let Some(sender) = cookies::sender(memory, tick, packet) else { return own };
    memory.count_one(counts, sender.0, Counter::COOKIES_ACCEPTED.0 as u32);
    sender
}

/// Answers a query that a limit has refused, or a SYN that one for many sources has. It still counts as dropped.
#[inline(always)]
pub(super) fn answer<'m>(
    memory: impl Subprograms<'m>,
    (tick, counts): (&mut Tick, &mut Counts),
    rule: &CachedRule,
    (input, frame, source): (&impl Input, &mut Frame, u32),
    cookie: &mut Cookie,
    verdict: Verdict,
) -> Verdict {
    if memory.is_loaded(Features::TRUNCATION)
        && cookies::may_truncate(tick, rule, &frame.packet, verdict)
    {
        tick.cookies_left -= 1;
        if input.can_answer_query(&frame.packet) {
            cookie.kind = CookieKind::TRUNCATION;
            memory.count_one(counts, rule.id.0, Counter::TRUNCATED.0 as u32);
        }
        return verdict;
    }
    if !memory.is_loaded(Features::COOKIES) || !cookies::is_due(tick, rule, &frame.packet, verdict)
    {
        return verdict;
    }
    tick.cookies_left -= 1;
    if !input.can_answer_syn() {
        return verdict;
    }
    let record = memory.note_syn(tick, rule, frame, cookie);
    if record != Record::Proven {
        memory.charge_for_cookie(rule, frame, source);
    }
    match record {
        Record::Proven => {
            memory.establish(tick, &frame.packet, rule.id.0);
            return Verdict::Pass;
        }
        Record::Repeated if input.make_cookie(cookie) => {}
        Record::Repeated if memory.fills_queue(tick) => return Verdict::Pass,
        _ => cookie.kind = CookieKind::CHALLENGE,
    }
    memory.count_one(counts, rule.id.0, Counter::COOKIES_SENT.0 as u32);
    verdict
}

/// Says what is known of a refused SYN, and gives `cookie` the number of its challenge.
#[inline(always)]
pub fn note_syn<'m>(
    memory: impl Subprograms<'m>,
    tick: &Tick,
    rule: &CachedRule,
    Frame { packet, .. }: &mut Frame,
    cookie: &mut Cookie,
) -> Option<Record> {
    // Its RST is met before any rule has swapped them.
    let is_swapped = rule.flags.contains(RuleFlags::PER_DESTINATION);
    if is_swapped {
        packet.swap_addresses();
    }
    cookies::note_sent(memory, tick, rule, packet);
    cookie.number = memory.challenge_for(tick, packet, 0);
    let record = memory.cookies().map(|it| it.note_syn(tick, packet));
    if is_swapped {
        packet.swap_addresses();
    }
    record
}
