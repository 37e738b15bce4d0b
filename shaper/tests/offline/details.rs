//! The spellings of details, and the rules that they cannot make.

use crate::policy;
use crate::support::assert_says;
use crate::traffic::engine;

#[test]
fn every_detail_reads_back_as_it_is_shown() {
    let written = "[rules.a]\nlength = [60, '40', '1000-65535']\nttl = '200-255'\nTCP_Flags = ['ACK', '! psh, syn']\n\
        payload = '0x00 11:22'\ndrop = true\n\
        [rules.b]\nicmp-type = 'Echo_Request,echo-reply'\nfragment = true\n\
        [rules.c]\ntotal-rate = '5pps'\nsyn-cookies = true\npass-replies = true";
    let shown = policy(written).unwrap().to_string();
    assert_says(
        &shown,
        &[
            "length = [40, 60, \"1000-65535\"]",
            "tcp-flags = \"syn,ack,!psh\"",
            "payload = \"001122\"",
        ],
    );
    assert_eq!(policy(&shown).unwrap(), policy(written).unwrap());
}

#[test]
fn a_rule_that_no_frame_could_meet_or_a_key_with_no_effect_is_refused() {
    for (fields, words) in [
        ("ttl = 256", "up to 255"),
        ("length = '100-50'", "write 50-100"),
        ("tcp-flags = 'syn,push'", "psh"),
        ("tcp-flags = 'syn,!syn'", "both set and clear"),
        ("tcp-flags = 'ack'\nsyn = true", "syn means"),
        ("tcp-flags = 'ack'\nprotocol = 'udp'", "is for TCP"),
        ("tcp-flags = 'ack'\nicmp-type = 'echo-reply'", "is for ICMP"),
        ("icmp-type = 8", "a name such as echo-request"),
        ("icmp-type = 'echo-reqest'", "echo-request"),
        ("icmp-type = 'echo-reply'\nport = 7", "has no ports"),
        ("payload = 'fff'", "two hex digits"),
        ("payload = '000102030405060708'", "1 to 8 bytes"),
        ("payload = 'ff'\nprotocol = 'icmp'", "UDP and TCP"),
        ("drop = true", "add a match"),
        ("drop = true\nport = 1\nrate = '5pps'", "passes nothing"),
        ("ttl = 1\nout-rate = '5pps'", "outgoing frames pass by"),
        ("syn-cookies = true\nrate = '5pps'", "no total-rate"),
        ("syn-cookies = true\ntotal-rate = '5pps'\nprotocol = 'udp'", "takes no SYN"),
        ("pass-replies = true", "no limit"),
    ] {
        let error = policy(&format!("[rules.it]\n{fields}")).expect_err(fields);
        assert_says(&format!("{error:#}"), &["policy.toml:", words]);
    }
}

#[test]
fn a_rule_that_would_ban_a_client_for_its_acks_draws_a_warning() {
    for (fields, is_warned) in [
        ("rate = '100pps'", true),
        ("rate = '1mbit'\nport = 443", true),
        ("rate = '50kpps'", false),
        ("rate = '100pps'\nsyn = true", false),
        ("rate = '100pps'\nprotocol = 'udp'", false),
        ("rate = '100pps'\ntcp-flags = 'rst'", false),
    ] {
        let warnings =
            engine(&format!("[rules.it]\nban-after = 1000\nban-for = '1m'\n{fields}")).warnings;
        assert_eq!(warnings.concat().contains("ACKs"), is_warned, "{fields}");
    }
}

#[test]
fn a_bit_rate_with_a_burst_of_one_frame_draws_a_warning_where_tcp_cannot_wait() {
    for (fields, is_warned) in [
        ("rate = '3mbit'", true),
        ("out-rate = '3mbit'", true),
        ("rate = '3mbit'\nqueue = 'auto'", false),
        ("rate = '3mbit'\nburst = '250ms'", false),
        ("rate = '3mbit'\nprotocol = 'udp'", false),
        ("rate = '300pps'", false),
    ] {
        let warnings =
            engine(&format!("[rules.it]\nalgorithm = 'leaky-bucket'\n{fields}")).warnings;
        assert_eq!(warnings.concat().contains("TCP gets a small part"), is_warned, "{fields}");
    }
}

#[test]
fn a_window_too_short_for_its_rate_draws_a_warning() {
    for (rate, effect) in
        [("15pps", "rounded down to 1 "), ("80kbit", "allows 1000 bytes"), ("20pps", "")]
    {
        let fields = format!("algorithm = 'fixed-window'\nwindow = '100ms'\nrate = '{rate}'");
        let warnings = engine(&format!("[rules.default]\n{fields}")).warnings.concat();
        assert!(
            warnings.contains(effect) && warnings.is_empty() == effect.is_empty(),
            "{warnings}"
        );
    }
}
