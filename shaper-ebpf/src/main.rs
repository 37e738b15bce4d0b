//! The kernel's side of shaper: thin adapters from the XDP and tc hooks to `shaper_common::pipeline`.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`xdp`], [`tc`] | The programs that decide |
//! | [`wait`] | Those that take a frame through the queue |
//! | [`maps`] | The maps, as the core's memory, and the clock |
//! | [`subprograms`] | The core's parts, as global functions |
//! | [`tiers`] | Its quick path, for the features that are loaded |
//! | [`frame`], [`skb`] | Reading a frame's bytes |
//! | [`sockets`], [`replies`] | Asking the kernel's sockets, and noting which are in use |
//! | [`members`] | Counting for each interface of a set |
//! | [`observe`] | Events for `shaper log`, samples for `shaper capture` |

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]
#![expect(unsafe_code, reason = "every module here touches packet memory, maps or helpers")]

mod frame;
mod maps;
mod members;
mod observe;
mod replies;
mod skb;
mod sockets;
mod subprograms;
mod tc;
mod tiers;
mod wait;
mod xdp;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// The verifier refuses a program that can reach this.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
