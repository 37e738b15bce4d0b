//! The decision core: one frame in, one verdict out. XDP, tc and `replay` all run this code.
//!
//! It has no clock and no maps. The caller hands it the time in a [`cpu::Cpu`] and its storage as a
//! [`memory::Memory`]. A frame goes through these modules, in the order that [`decide`] calls them:
//!
//! | Module | Question |
//! | --- | --- |
//! | [`policy`], `plan` | Which policy is in force? |
//! | [`packet`] | Who sent the frame, and to which port? |
//! | [`select`] | Which list or [`rule`] takes it? |
//! | [`table`] | What do we remember of its source? |
//! | [`ban`] | Is that source banned? |
//! | [`algorithm`] | Is it within its rate? |
//! | [`total`] | Is there room in the rule's total for a source of its standing? |
//! | `queue` | Does it go through the queue? |
//! | [`counters`] | Where is the outcome counted? |
//!
//! The crate is internal to shaper: its items are public for the eBPF program and the loader alone,
//! and change with [`policy::LAYOUT_VERSION`].
//!
//! Inlining is spelt out throughout. What every frame runs is inlined, because a return costs some
//! nanoseconds under the kernel's speculation defences. The rest is split into [`stages`] and
//! plain functions, which take at most five arguments and share eBPF's 512 bytes of stack.

#![no_std]
#![cfg_attr(target_arch = "bpf", feature(asm_experimental_arch, core_intrinsics))]
#![cfg_attr(target_arch = "bpf", expect(internal_features, reason = "eBPF has no AtomicU64"))]

pub mod algorithm;
pub mod ban;
mod bits;
pub mod counters;
pub mod cpu;
pub mod decide;
mod layers;
pub mod memory;
pub mod packet;
mod plan;
pub mod policy;
mod queue;
pub mod rule;
pub mod select;
pub mod shared;
pub mod stages;
pub mod table;
pub mod time;
pub mod total;
pub mod verdict;
