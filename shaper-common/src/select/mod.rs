//! Which rule takes a frame: the lists first, then the best rule for its source, protocol and ports.
//!
//! All of it is compiled into blobs, which are arrays of [`Node`]s.

mod clause;
pub mod tree;

use bytemuck::{Pod, Zeroable, must_cast_ref};
pub use clause::{CLAUSES_IN_NODE, Clause, MAX_CLAUSES, PORTS_IN_NODE, PortTest, SIEVE_PORTS};
pub use tree::Index;

use crate::cpu::Cpu;
use crate::memory::{Blobs, Memory};
use crate::policy::{Bank, INLINE_RULES};
use crate::rule::{Rule, id};
use crate::time::Nanos;

/// A blob's unit: a tree node, a run of clauses or deadlines, part of a bitmap, or a rule.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Node(pub [u64; 64]);

/// The values of the tree of lists.
pub mod listed {
    pub const NO: u32 = 0;
    pub const ALLOWED: u32 = crate::rule::id::ALLOW;
    pub const DENIED: u32 = crate::rule::id::DENY;
}

/// Until when a range is allowed and denied. The tree of timed entries has the number of one of
/// these as its value, counted from the start of the blob; zero is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Deadlines {
    pub allowed_until: Nanos,
    pub denied_until: Nanos,
}

pub const DEADLINES_IN_NODE: usize = size_of::<Node>() / size_of::<Deadlines>();

/// The rules by source. The blob starts with the rules that are not stored in the bank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Selector {
    /// Its values are rule ids or, with [`Self::CLAUSES`], the first node of a list of clauses.
    pub index: Index,
}

impl Selector {
    pub const CLAUSES: u32 = 1 << 30;
}

/// The id of the rule that takes the frame.
#[inline(always)]
pub fn select<'m>(memory: impl Memory<'m>, cpu: &mut Cpu) -> u32 {
    let Some(bank) = memory.bank(cpu.plan.bank) else { return id::DEFAULT };
    let packet = &cpu.frame.packet;
    let on_list = bank.lists.find(memory, packet);
    if on_list == listed::ALLOWED {
        return id::ALLOW;
    }
    let timed = bank.timed.find(memory, packet);
    if timed != 0
        && let Some(node) = memory.node(bank.timed.blob, timed / DEADLINES_IN_NODE as u32)
    {
        let all: &[Deadlines; DEADLINES_IN_NODE] = must_cast_ref(node);
        let deadlines = &all[timed as usize % DEADLINES_IN_NODE];
        if cpu.now < deadlines.allowed_until {
            return id::ALLOW;
        }
        if cpu.now < deadlines.denied_until {
            return id::DENY;
        }
    }
    if on_list == listed::DENIED {
        return id::DENY;
    }
    let index = &bank.selector.index;
    match index.find(memory, packet) {
        rule if rule & Selector::CLAUSES == 0 => rule,
        first => clause::first_match(memory, index.blob, first & !Selector::CLAUSES, packet),
    }
}

#[inline(always)]
pub fn rule<'m>(memory: impl Blobs<'m>, bank: &'m Bank, id: u32) -> Option<&'m Rule> {
    match bank.rules.get(id as usize) {
        Some(rule) => Some(rule),
        None => memory.node(bank.selector.index.blob, id - INLINE_RULES as u32).map(must_cast_ref),
    }
}
