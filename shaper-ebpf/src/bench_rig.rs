//! The programs that `cargo xtask bench` compares shaper with, and the one that drives them all.

#![no_std]
#![no_main]
#![expect(unsafe_code, reason = "the programs touch packet memory, maps and helpers")]

use aya_ebpf::bindings::TC_ACT_SHOT;
use aya_ebpf::bindings::xdp_action::{XDP_ABORTED, XDP_DROP, XDP_PASS};
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::{classifier, map, xdp};
use aya_ebpf::maps::{Array, LruHashMap, PerCpuArray, ProgramArray};
use aya_ebpf::programs::{TcContext, XdpContext};

/// The first address, how many there are, and the distance between them.
#[map]
static SOURCES: Array<[u32; 3]> = Array::with_max_entries(1, 0);
#[map]
static RUNS: PerCpuArray<u64> = PerCpuArray::with_max_entries(1, 0);
#[map]
static TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
static TC_TARGET: ProgramArray = ProgramArray::with_max_entries(1, 0);

#[map]
static BUCKETS: LruHashMap<u32, Bucket> = LruHashMap::with_max_entries(1 << 20, 0);
/// Frames that the textbook limiter has dropped and passed.
#[map]
static VERDICTS: PerCpuArray<[u64; 2]> = PerCpuArray::with_max_entries(1, 0);

/// The IPv4 source address, which is also the second word of the IPv6 one.
#[inline(always)]
fn source(context: &XdpContext) -> Option<*mut u32> {
    const OFFSET: usize = 26;
    (context.data() + OFFSET + 4 <= context.data_end())
        .then(|| (context.data() + OFFSET) as *mut u32)
}

/// A random one of the sources, in network order.
#[inline(always)]
fn draw() -> Option<u32> {
    let (&[first, count, stride], runs) = (SOURCES.get(0)?, RUNS.get_ptr_mut(0)?);
    // SAFETY: the counter is this CPU's own.
    let runs = unsafe { &mut *runs };
    *runs += 1;
    let lot = shaper_common::table::mix(shaper_common::table::mix(*runs)) >> 32;
    let number = ((lot * u64::from(count)) >> 32) as u32;
    Some(first.wrapping_add(number.wrapping_mul(stride)).to_be())
}

/// Gives the frame a source, and hands it to the program being timed.
#[xdp(frags)]
pub fn drive(context: XdpContext) -> u32 {
    let Some(address) = draw() else { return XDP_ABORTED };
    let Some(source) = source(&context) else { return XDP_ABORTED };
    // SAFETY: `source` lies within the frame.
    unsafe {
        source.write_unaligned(address);
        TARGET.tail_call(&context, 0);
    }
    XDP_ABORTED
}

/// The same for an outgoing IPv4 frame, whose far party is its destination.
#[classifier]
pub fn drive_out(context: TcContext) -> i32 {
    const OFFSET: usize = 30;
    let Some(address) = draw() else { return 0 };
    if context.data() + OFFSET + 4 <= context.data_end() {
        // SAFETY: the address lies within the frame.
        unsafe {
            ((context.data() + OFFSET) as *mut u32).write_unaligned(address);
            TC_TARGET.tail_call(&context, 0);
        }
    }
    0
}

#[xdp(frags)]
pub fn bare_drop(_: XdpContext) -> u32 {
    XDP_DROP
}

#[classifier]
pub fn bare_drop_out(_: TcContext) -> i32 {
    TC_ACT_SHOT as _
}

#[repr(C)]
struct Bucket {
    tokens_ns: u64,
    updated_ns: u64,
    verdicts: [u64; 2],
}

/// The usual limiter, at 1000 pps with a burst of 100: an LRU hash of buckets on the fine clock.
#[xdp(frags)]
pub fn textbook(context: XdpContext) -> u32 {
    const TOKEN_NS: u64 = 1_000_000;
    const FULL_NS: u64 = 100 * TOKEN_NS;
    let (Some(source), Some(verdicts)) = (source(&context), VERDICTS.get_ptr_mut(0)) else {
        return XDP_PASS;
    };
    // SAFETY: the pointers are checked. CPUs race on a bucket, as they do in the textbook.
    unsafe {
        let (source, now) = (source.read_unaligned(), bpf_ktime_get_ns());
        let mut passes = true;
        if let Some(bucket) = BUCKETS.get_ptr_mut(source) {
            let bucket = &mut *bucket;
            let tokens_ns = FULL_NS.min(bucket.tokens_ns + now.saturating_sub(bucket.updated_ns));
            passes = tokens_ns >= TOKEN_NS;
            bucket.tokens_ns = tokens_ns - if passes { TOKEN_NS } else { 0 };
            bucket.updated_ns = now;
            bucket.verdicts[usize::from(passes)] += 1;
        } else {
            let first = Bucket { tokens_ns: FULL_NS - TOKEN_NS, updated_ns: now, verdicts: [0, 1] };
            let _ = BUCKETS.insert(source, first, 0);
        }
        (*verdicts)[usize::from(passes)] += 1;
        if passes { XDP_PASS } else { XDP_DROP }
    }
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
