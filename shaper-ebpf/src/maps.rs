//! The maps. The loader finds them again by these names, which the kernel cuts at 15 bytes.

use core::mem::MaybeUninit;

use aya_ebpf::Global;
use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, PerCpuArray};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::RingBuf;
use shaper_common::abi::{
    BLOCK_ARRAYS, Block, Cookies, Cpu, Detail, Direction, Entry, FLOWS, Fleet, Flow, Head,
    MAX_CHUNKS, Memory, Nanos, POLICY_SLOTS, PROFILES, PolicySlot, Profile, RULES_IN_CHUNK, RuleId,
    RuleState, RuleStates, Tags,
};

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
static SHAPER_SLOTS: Array<[PolicySlot; POLICY_SLOTS], 1, MAPPED> = Array::new();
#[btf_map]
static SHAPER_BLOCKS: ArrayOfMaps<
    Array<Words<{ size_of::<Block>() / 8 }>, 1, ANY_LENGTH>,
    BLOCK_ARRAYS,
> = ArrayOfMaps::new();
#[btf_map]
static SHAPER_RULES: ArrayOfMaps<
    Array<Words<{ size_of::<RuleStates>() / 8 }>, RULES_IN_CHUNK, MAPPED>,
    MAX_CHUNKS,
> = ArrayOfMaps::new();
/// The first chunk of those. The linker gets the size of an array of arrays wrong.
#[btf_map]
static SHAPER_STATES: Array<Words<{ RULES_IN_CHUNK * size_of::<RuleStates>() / 8 }>, 1, MAPPED> =
    Array::new();
#[btf_map]
static SHAPER_TAGS: Array<Tags, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_ENTRIES: Array<Entry, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_DETAILS: Array<Detail, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_FLOWS: Array<Flow, { FLOWS as usize }> = Array::new();

#[btf_map]
static SHAPER_PROFILES: Array<Profile, PROFILES, MAPPED> = Array::new();

#[btf_map]
static SHAPER_COOKIES: Array<Cookies, 1> = Array::new();

#[btf_map]
static SHAPER_FLEET: Array<Fleet, 1, MAPPED> = Array::new();

/// By [`Direction`].
#[btf_map]
static SHAPER_CPUS: PerCpuArray<Cpu, 2> = PerCpuArray::new();
#[map]
pub static SHAPER_NOTICES: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
#[map]
pub static SHAPER_SAMPLES: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

// Most frames read these three. A global variable is one instruction away and a map's value ten, so
// the loader puts the maps of the same names in place of the sections that hold these.
#[unsafe(link_section = ".bss.head")]
#[unsafe(no_mangle)]
static mut HEAD: MaybeUninit<Head> = MaybeUninit::zeroed();
#[unsafe(link_section = ".bss.slots")]
#[unsafe(no_mangle)]
static mut SLOTS: MaybeUninit<[PolicySlot; POLICY_SLOTS]> = MaybeUninit::zeroed();
#[unsafe(link_section = ".bss.states")]
#[unsafe(no_mangle)]
static mut STATES: MaybeUninit<[RuleState; 2 * RULES_IN_CHUNK]> = MaybeUninit::zeroed();

/// Set by tests that dictate the time. Otherwise the verifier removes the code behind it.
#[unsafe(no_mangle)]
static TEST_TICK_NS: Global<u32> = Global::new(0);

/// # Safety
///
/// Call it once in a run of a program.
#[inline(always)]
pub unsafe fn this_cpu(direction: Direction) -> Option<&'static mut Cpu> {
    // SAFETY: all hooks run with soft interrupts off, so nothing else on this CPU holds the value.
    Some(unsafe { &mut *SHAPER_CPUS.get_ptr_mut(direction as u32)? })
}

#[derive(Clone, Copy)]
pub struct Maps;

impl Memory<'static> for Maps {
    #[inline(always)]
    fn head(self) -> Option<&'static Head> {
        // SAFETY: any bytes are a valid head, and all that changes in it is in cells.
        Some(unsafe { &*(&raw const HEAD).cast() })
    }

    #[inline(always)]
    fn slot(self, number: u32) -> Option<&'static PolicySlot> {
        // SAFETY: any bytes are valid slots, and the program never writes them.
        let slots: &[PolicySlot; POLICY_SLOTS] = unsafe { &*(&raw const SLOTS).cast() };
        Some(&slots[number as usize % POLICY_SLOTS])
    }

    #[inline(always)]
    fn block(self, array: u32, index: u32) -> Option<&'static Block> {
        SHAPER_BLOCKS.get_value(array, &index).map(bytemuck::must_cast_ref)
    }

    #[inline(always)]
    fn rule_states(self, id @ RuleId(rule): RuleId) -> Option<&'static RuleStates> {
        // SAFETY: any bytes are valid states, and they are cells throughout.
        let first: &[RuleStates; RULES_IN_CHUNK] = unsafe { &*(&raw const STATES).cast() };
        if let Some(place) = id.among_first(RULES_IN_CHUNK) {
            return first.get(place);
        }
        let words = SHAPER_RULES
            .get_value_ptr_mut(rule / RULES_IN_CHUNK as u32, &(rule % RULES_IN_CHUNK as u32))?;
        // SAFETY: the value has the state's size and alignment, and any bytes are a valid state.
        Some(unsafe { &*words.cast() })
    }

    #[inline(always)]
    fn tags(self, set: u32) -> Option<&'static Tags> {
        SHAPER_TAGS.get(set)
    }

    #[inline(always)]
    fn entry(self, index: u32) -> Option<&'static Entry> {
        SHAPER_ENTRIES.get(index)
    }

    #[inline(always)]
    fn detail(self, index: u32) -> Option<&'static Detail> {
        SHAPER_DETAILS.get(index)
    }

    #[inline(always)]
    fn flow(self, index: u32) -> Option<&'static Flow> {
        SHAPER_FLOWS.get(index)
    }

    #[inline(always)]
    fn profile(self, rule: RuleId) -> Option<&'static Profile> {
        SHAPER_PROFILES.get(rule.0 % PROFILES as u32)
    }

    #[inline(always)]
    fn cookies(self) -> Option<&'static Cookies> {
        SHAPER_COOKIES.get(0)
    }

    #[inline(always)]
    fn fleet(self) -> Option<&'static Fleet> {
        SHAPER_FLEET.get(0)
    }

    #[inline(always)]
    fn tick(self) -> u64 {
        match TEST_TICK_NS.load() {
            // SAFETY: the helper takes nothing.
            0 => unsafe { bpf_jiffies64() },
            tick_ns => self.now().0 / u64::from(tick_ns),
        }
    }

    #[inline(always)]
    fn now(self) -> Nanos {
        match TEST_TICK_NS.load() {
            // SAFETY: the helper takes nothing.
            0 => Nanos(unsafe { bpf_ktime_get_ns() }),
            _ => self.head().map_or(Nanos(0), |head| head.test_time.get()),
        }
    }
}
