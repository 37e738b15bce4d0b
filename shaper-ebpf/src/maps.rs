//! The maps. The loader finds them again by these names, which the kernel cuts at 15 bytes.

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, PerCpuArray};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::btf_map;
use shaper_common::counters::{MAX_CHUNKS, RULES_IN_CHUNK, RuleState};
use shaper_common::cpu::Cpu;
use shaper_common::memory::{Blobs, Memory, Sources};
use shaper_common::policy::{BANKS, BLOB_SLOTS, Bank, Head};
use shaper_common::select::Node;
use shaper_common::table::{Detail, Entry, Tags};
use shaper_common::time::Nanos;

/// The loader maps these arrays into its own memory. That also aligns their values to a page.
const MAPPED: usize = BPF_F_MMAPABLE as usize;
const ANY_LENGTH: usize = MAPPED | BPF_F_INNER_MAP as usize;
const SET_BY_LOADER: usize = 1;

/// The value of an inner map. Were it a struct, Linux 6.1 would refuse the maps that the loader
/// puts in, which carry no type information.
type Words<const N: usize> = [u64; N];

#[btf_map]
static SHAPER_HEAD: Array<Head, 1, MAPPED> = Array::new();
#[btf_map]
static SHAPER_BANKS: Array<Bank, BANKS, MAPPED> = Array::new();
#[btf_map]
static SHAPER_BLOBS: ArrayOfMaps<
    Array<Words<{ size_of::<Node>() / 8 }>, 1, ANY_LENGTH>,
    BLOB_SLOTS,
> = ArrayOfMaps::new();
#[btf_map]
static SHAPER_RULES: ArrayOfMaps<
    Array<Words<{ size_of::<RuleState>() / 8 }>, RULES_IN_CHUNK, MAPPED>,
    MAX_CHUNKS,
> = ArrayOfMaps::new();
#[btf_map]
static SHAPER_TAGS: Array<Tags, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_ENTRIES: Array<Entry, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_DETAILS: Array<Detail, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_CPUS: PerCpuArray<Cpu, 1> = PerCpuArray::new();

/// Set by tests that dictate the time. Otherwise the verifier removes the code behind it.
#[unsafe(no_mangle)]
static TEST_CLOCK: Global<u8> = Global::new(0);

#[inline(always)]
pub fn head() -> Option<&'static Head> {
    SHAPER_HEAD.get(0)
}

/// This CPU's state, with the time set.
///
/// Reading the clock costs as much as all the rest of a decision, while reading the tick is one
/// load. So a CPU reads the clock at its first frame in each tick, and keeps that for the others.
///
/// # Safety
///
/// Call it once in a run of a program.
#[inline(always)]
pub unsafe fn this_cpu() -> Option<&'static mut Cpu> {
    // SAFETY: both hooks run with soft interrupts off, so nothing else on this CPU holds the value.
    let cpu = unsafe { &mut *SHAPER_CPUS.get_ptr_mut(0)? };
    // SAFETY: the helper takes nothing.
    let tick = unsafe { bpf_jiffies64() };
    if TEST_CLOCK.load() != 0 || tick != cpu.tick {
        core::hint::cold_path();
        cpu.tick = tick;
        cpu.set_time(Maps.fine_time(cpu.now));
        cpu.is_observed = head()
            .is_some_and(|head| cpu.now < head.log_lease.get().max(head.capture_lease.get()))
            .into();
    }
    Some(cpu)
}

#[derive(Clone, Copy)]
pub struct Maps;

impl Sources<'static> for Maps {
    #[inline(always)]
    fn tags(self, set: u32) -> Option<&'static Tags> {
        SHAPER_TAGS.get(set)
    }

    #[inline(always)]
    fn entry(self, slot: u32) -> Option<&'static Entry> {
        SHAPER_ENTRIES.get(slot)
    }

    #[inline(always)]
    fn detail(self, slot: u32) -> Option<&'static Detail> {
        SHAPER_DETAILS.get(slot)
    }
}

impl Blobs<'static> for Maps {
    #[inline(always)]
    fn node(self, blob: u32, index: u32) -> Option<&'static Node> {
        SHAPER_BLOBS.get_value(blob, &index).map(bytemuck::must_cast_ref)
    }
}

impl Memory<'static> for Maps {
    #[inline(always)]
    fn head(self) -> Option<&'static Head> {
        head()
    }

    #[inline(always)]
    fn bank(self, number: u32) -> Option<&'static Bank> {
        SHAPER_BANKS.get(number)
    }

    #[inline(always)]
    fn rule_state(self, rule: u32) -> Option<&'static RuleState> {
        let words = SHAPER_RULES
            .get_value_ptr_mut(rule / RULES_IN_CHUNK as u32, &(rule % RULES_IN_CHUNK as u32))?;
        // SAFETY: the value has the state's size and alignment, and any bytes are a valid state.
        Some(unsafe { &*words.cast() })
    }

    #[inline(always)]
    fn fine_time(self, coarse: Nanos) -> Nanos {
        if TEST_CLOCK.load() != 0 {
            return head().map_or(coarse, |head| head.test_time.get());
        }
        // SAFETY: the helper takes nothing.
        Nanos(unsafe { bpf_ktime_get_ns() })
    }
}
