//! The maps, as the core's memory. The loader finds them again by these names, which the kernel cuts at
//! 15 bytes.
//!
//! A global variable is one instruction away, and a map's value ten. So what most frames read is declared
//! as a variable in a section of its own, and the loader puts a map of the right size in that section's
//! place. The verifier holds every access to that size.

use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, PerCpuArray};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_ns};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::RingBuf;
use shaper_common::abi::bits::opaque;
use shaper_common::abi::{
    BLOCK_ARRAYS, Block, Chunk, Connections, Constants, Cookies, Cpu, Direction, Entry,
    FIRST_RULES, Features, FieldTables, Fleet, Flow, GroupStates, Head, Histories, Index, Ledger,
    MAX_CHUNKS, Member, Memory, Misses, Nanos, POLICY_SLOTS, PROFILES, Pace, Profile, QueueState,
    RuleId, RuleStates, Shared, Slot, Sources, Tags, Word,
};

use shaper_common::packet::Reply;

/// The loader maps these arrays into its own memory. That also aligns their values to a page.
const MAPPED: usize = BPF_F_MMAPABLE as usize;
const ANY_LENGTH: usize = MAPPED | BPF_F_INNER_MAP as usize;
/// The loader puts a longer one in its place, if the policy needs it.
const SET_BY_LOADER: usize = 1;

/// The value of an inner map. Were it a struct, Linux 6.1 would refuse the maps that the loader
/// puts in, which carry no type information.
type Words<const N: usize> = [u64; N];

#[btf_map]
static SHAPER_BLOCKS: ArrayOfMaps<
    Array<Words<{ size_of::<Block>() / 8 }>, 1, ANY_LENGTH>,
    BLOCK_ARRAYS,
> = ArrayOfMaps::new();
#[btf_map]
static SHAPER_CHUNKS: ArrayOfMaps<Array<Words<{ size_of::<Chunk>() / 8 }>, 1, MAPPED>, MAX_CHUNKS> =
    ArrayOfMaps::new();
#[btf_map]
static SHAPER_LEDGERS: Array<Ledger, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_PACES: Array<Pace, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_QUEUES: Array<QueueState, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_WINDOWS: Array<Histories, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_FLOWS: Array<Flow, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_PROFILES: Array<Profile, SET_BY_LOADER, MAPPED> = Array::new();
#[btf_map]
static SHAPER_COOKIES: Array<Cookies, 1> = Array::new();
#[btf_map]
static SHAPER_FLEET: Array<Fleet, 1, MAPPED> = Array::new();
/// By [`Direction`].
#[btf_map]
static SHAPER_CPUS: PerCpuArray<Cpu, 2> = PerCpuArray::new();
#[btf_map]
static SHAPER_MEMBERS: PerCpuArray<Member, SET_BY_LOADER> = PerCpuArray::new();
/// The stack has no room for one, and would refuse its unaligned words.
#[btf_map]
static SHAPER_HEADERS: PerCpuArray<Reply, 1> = PerCpuArray::new();
#[map]
pub static SHAPER_NOTICES: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
#[map]
pub static SHAPER_SAMPLES: RingBuf = RingBuf::with_byte_size(1 << 18, 0);

/// Declares variables that stand for maps, and for each a function that gives one of its items.
macro_rules! variables {
    ($($function:ident: $name:ident in $section:literal of $item:ty;)*) => {$(
        #[unsafe(link_section = $section)]
        #[unsafe(no_mangle)]
        static mut $name: u64 = 0;

        #[inline(always)]
        fn $function(index: usize) -> &'static $item {
            let start = (&raw mut $name).expose_provenance();
            // SAFETY: the verifier refuses a program that can read past the map. Any bytes are a valid
            // item, and all that changes in one is in cells.
            unsafe { &*core::ptr::with_exposed_provenance(start + index * size_of::<$item>()) }
        }
    )*};
}

variables! {
    head: SHAPER_HEAD in ".bss.head" of Head;
    slot: SHAPER_SLOTS in ".bss.slots" of Slot;
    fields: SHAPER_FIELDS in ".bss.fields" of FieldTables;
    filter_byte: SHAPER_FILTERS in ".bss.filters" of Shared<u8>;
    first_states: SHAPER_STATES in ".bss.states" of [RuleStates; FIRST_RULES];
    tags: SHAPER_TAGS in ".bss.tags" of Tags;
    entry: SHAPER_ENTRIES in ".bss.entries" of Entry;
    second_word: SHAPER_WORDS in ".bss.words" of Word;
    group_states: SHAPER_GROUPS in ".bss.groups" of GroupStates;
    misses: SHAPER_MISSES in ".bss.misses" of Misses;
    connections: SHAPER_REPLIES in ".bss.replies" of Connections;
}

/// The loader sets these, and finds them again by the section's name.
#[unsafe(link_section = ".rodata.shaper")]
#[unsafe(no_mangle)]
static CONSTANTS: Constants = bytemuck::must_cast([0u64; size_of::<Constants>() / 8]);

/// One of the [`Constants`].
macro_rules! constant {
    ($field:ident) => {
        // SAFETY: it is a plain number. A volatile read keeps the compiler from taking it for zero.
        unsafe { (&raw const CONSTANTS.$field).read_volatile() }
    };
}

/// Whether the policy has one of [`Features::ON_DEMAND`].
#[inline(always)]
pub fn is_used(feature: Features) -> bool {
    constant!(on_demand).contains(feature)
}

/// Whether the device is not Ethernet.
#[inline(always)]
pub fn is_bare_ip() -> bool {
    constant!(is_bare_ip) != 0
}

/// Whether the attachment may have several interfaces.
#[inline(always)]
pub fn is_set() -> bool {
    constant!(is_set) != 0
}

/// # Safety
///
/// What an earlier call gave for the place must be out of use.
#[inline(always)]
pub unsafe fn member(place: u32) -> Option<&'static mut Member> {
    // SAFETY: as for `this_cpu`.
    Some(unsafe { &mut *SHAPER_MEMBERS.get_ptr_mut(place)? })
}

/// # Safety
///
/// Call it once in a run of a program.
#[inline(always)]
pub unsafe fn this_cpu(direction: Direction) -> Option<&'static mut Cpu> {
    // SAFETY: all hooks run with soft interrupts off, so nothing else on this CPU holds the value.
    Some(unsafe { &mut *SHAPER_CPUS.get_ptr_mut(direction as u32)? })
}

/// This CPU's room for a packet that is to be answered.
///
/// # Safety
///
/// What an earlier call gave must be out of use.
#[inline(always)]
pub unsafe fn reply() -> Option<&'static mut Reply> {
    // SAFETY: as for `this_cpu`.
    Some(unsafe { &mut *SHAPER_HEADERS.get_ptr_mut(0)? })
}

/// Hidden, so that it is multiplied in 64 bits. In 32, Linux 6.1 loses its bound.
#[inline(always)]
fn slot_index(slot: u32) -> usize {
    opaque(u64::from(slot) % POLICY_SLOTS as u64) as usize
}

#[derive(Clone, Copy)]
pub struct Maps;

impl Sources<'static> for Maps {
    #[inline(always)]
    fn is_loaded(self, features: Features) -> bool {
        constant!(features).intersects(features)
    }

    #[inline(always)]
    fn capacity(self) -> u64 {
        constant!(capacity).into()
    }

    #[inline(always)]
    fn tags(self, index: Index) -> &'static Tags {
        tags(index.set())
    }

    #[inline(always)]
    fn entry(self, index: Index) -> &'static Entry {
        entry(index.get())
    }

    #[inline(always)]
    fn second_word(self, index: Index) -> &'static Word {
        second_word(index.get())
    }

    #[inline(always)]
    fn ledger(self, index: Index) -> Option<&'static Ledger> {
        SHAPER_LEDGERS.get(index.number())
    }

    #[inline(always)]
    fn pace(self, index: Index) -> Option<&'static Pace> {
        SHAPER_PACES.get(index.number())
    }

    #[inline(always)]
    fn queue_state(self, index: Index) -> Option<&'static QueueState> {
        SHAPER_QUEUES.get(index.number())
    }

    #[inline(always)]
    fn histories(self, index: Index) -> Option<&'static Histories> {
        SHAPER_WINDOWS.get(index.number())
    }

    #[inline(always)]
    fn block(self, array: u32, index: u32) -> Option<&'static Block> {
        SHAPER_BLOCKS.get_value(array, &index).map(bytemuck::must_cast_ref)
    }
}

impl Memory<'static> for Maps {
    #[inline(always)]
    fn head(self) -> &'static Head {
        head(0)
    }

    #[inline(always)]
    fn slot(self, number: u32) -> &'static Slot {
        slot(slot_index(number))
    }

    #[inline(always)]
    fn fields(self, slot: u32) -> &'static FieldTables {
        fields(slot_index(slot))
    }

    #[inline(always)]
    fn filter_byte(self, place: usize) -> u8 {
        filter_byte(place).get()
    }

    #[inline(always)]
    fn filter_shift(self) -> u32 {
        constant!(filter_shift)
    }

    #[inline(always)]
    fn first_states(self) -> &'static [RuleStates; FIRST_RULES] {
        first_states(0)
    }

    #[inline(always)]
    fn chunk(self, number: u32) -> Option<&'static Chunk> {
        // SAFETY: the value has a chunk's size and alignment, and any bytes are a valid one.
        Some(unsafe { &*SHAPER_CHUNKS.get_value_ptr_mut(number, &0)?.cast() })
    }

    #[inline(always)]
    fn group_states(self, place: usize) -> &'static GroupStates {
        group_states(place)
    }

    #[inline(always)]
    fn misses(self) -> &'static Misses {
        misses(0)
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
    fn connections(self) -> Option<&'static Connections> {
        Some(connections(0))
    }

    #[inline(always)]
    fn fleet(self) -> Option<&'static Fleet> {
        SHAPER_FLEET.get(0)
    }

    #[inline(always)]
    fn tick(self) -> u64 {
        match constant!(test_tick_ns) {
            // SAFETY: the helper takes nothing.
            0 => unsafe { bpf_jiffies64() },
            tick_ns => self.now().0 / u64::from(tick_ns),
        }
    }

    #[inline(always)]
    fn now(self) -> Nanos {
        match constant!(test_tick_ns) {
            // SAFETY: the helper takes nothing.
            0 => Nanos(unsafe { bpf_ktime_get_ns() }),
            _ => self.head().test_time.get(),
        }
    }
}
