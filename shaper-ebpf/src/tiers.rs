//! One program for each hook and tier. All that differs among them is the quick path.

use aya_ebpf::macros::{classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};
use shaper_common::abi::Tier;

macro_rules! programs {
    ($($tier:ident: $in_xdp:ident $in_tc:ident $out:ident;)*) => {$(
        #[xdp(frags)]
        #[inline(always)]
        pub fn $in_xdp(context: XdpContext) -> u32 {
            crate::xdp::run(context.ctx, const { Tier::$tier.features() })
        }

        #[classifier]
        #[inline(always)]
        pub fn $in_tc(context: TcContext) -> i32 {
            crate::tc::run_in(&context, const { Tier::$tier.features() })
        }

        #[classifier]
        #[inline(always)]
        pub fn $out(context: TcContext) -> i32 {
            crate::tc::run_out(&context, const { Tier::$tier.features() })
        }
    )*};
}

programs! {
    Bucket: shaper_xdp_bucket shaper_tc_bucket shaper_out_bucket;
    Listed: shaper_xdp_listed shaper_tc_listed shaper_out_listed;
    Ports: shaper_xdp_ports shaper_tc_ports shaper_out_ports;
    Subscribers: shaper_xdp_subscribers shaper_tc_subscribers shaper_out_subscribers;
    Network: shaper_xdp_network shaper_tc_network shaper_out_network;
    Guests: shaper_xdp_guests shaper_tc_guests shaper_out_guests;
    Guarded: shaper_xdp_guarded shaper_tc_guarded shaper_out_guarded;
    Server: shaper_xdp_server shaper_tc_server shaper_out_server;
    Line: shaper_xdp_line shaper_tc_line shaper_out_line;
    Whole: shaper_xdp_whole shaper_tc_whole shaper_out_whole;
}
