//! The fields of a rule. Each is a flag and a key of the policy file, under the same name.

use anyhow::Result;

use super::name::as_typed;
use super::prefix::check_prefix_count;
use crate::error::{likely, require};

/// There are no more ports than this.
const MOST_VALUES: usize = 65_536;

/// A key or a header as it is compared: `Total_Rate` and `Total Rate` are `total-rate`.
pub(super) fn normal(word: &str) -> String {
    /// No key or header is longer, and a cell may be as long as its file.
    const LONGEST: usize = 256;
    let word = as_typed(&word[..word.floor_char_boundary(LONGEST)]).to_lowercase();
    Vec::from_iter(word.split_whitespace()).join("-").replace('_', "-")
}

/// What a field's value is like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// True or false.
    Switch,
    /// One value, with this name in the help.
    One(&'static str),
    Many(&'static str),
}

macro_rules! keys {
    ($($variant:ident $name:literal $form:expr, $help:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Key { $($variant),* }

        impl Key {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub const fn form(self) -> Form {
                use Form::{Many, One, Switch};
                match self { $(Self::$variant => $form),* }
            }

            pub const fn help(self) -> &'static str {
                match self { $(Self::$variant => $help),* }
            }
        }
    };
}

keys! {
    Interface "interface" Many("NAME"), "Match these interfaces, such as eth0 or 'vnet*'. Only a rule with --drop comes before such a rule";
    Source "source" Many("PREFIX"), "Match these sources";
    Except "except" Many("PREFIX"), "Leave these sources to the next best rule";
    Destination "destination" Many("PREFIX"), "Match these destinations";
    Protocol "protocol" One("PROTOCOL"), "Match tcp, udp, icmp (with ICMPv6) or a number";
    Port "port" Many("PORTS"), "Match these destination ports, such as 53,5060-5080";
    SourcePort "source-port" Many("PORTS"), "Match these source ports";
    Syn "syn" Switch, "Match TCP SYN without ACK";
    Length "length" Many("BYTES"), "Match IP packets of these lengths, headers included, such as 1000-65535";
    Ttl "ttl" Many("HOPS"), "Match these TTLs or hop limits, such as 200-255";
    TcpFlags "tcp-flags" Many("FLAGS"), "Match TCP with these flags set, and those behind ! clear, such as 'ack,!psh'";
    IcmpType "icmp-type" Many("NAME"), "Match this type of ICMP and ICMPv6, such as echo-request";
    Fragment "fragment" Switch, "Match every fragment, the first included";
    Payload "payload" One("HEX"), "Match UDP or TCP whose payload starts with these bytes, up to 8";
    Drop "drop" Switch, "Drop all that the rule matches. Such a rule comes before all others";
    Plan "plan" One("NAME"), "Take the keys of this plan, but for those that the rule has itself";
    Rate "rate" Many("RATE"), "The limit of each source: 1000pps, 10/min, 10mbit, 1MB/s. Give it twice for a packet and a bit rate";
    Burst "burst" Many("SIZE"), "What may pass at once: 100 (packets), 64KiB or 200ms [default: 250ms, at least 5 packets or 16KiB]";
    OutRate "out-rate" Many("RATE"), "The limit of what is sent to each source";
    OutBurst "out-burst" Many("SIZE"), "As --burst, for --out-rate";
    Algorithm "algorithm" One("ALGORITHM"), "token-bucket, leaky-bucket, fixed-window or sliding-window [default: token-bucket; with a queue, leaky-bucket]";
    Window "window" One("TIME"), "The length of a window [default: the rate's own unit]";
    Slots "slots" One("N"), "The slots of a sliding window, 2 to 10 [default: 6]";
    Queue "queue" Many("SIZE"), "Delay this much of the excess instead of dropping it. `auto` keeps the wait short, and lets light flows go first";
    Per "per" One("OWNER"), "Who owns an allowance: an incoming frame's source (the default), its destination, or its interface";
    Ipv4Prefix "ipv4-prefix" One("N"), "IPv4 addresses that share this many bits are one source [default: 32]";
    Ipv6Prefix "ipv6-prefix" One("N"), "IPv6 addresses that share this many bits are one source [default: 64]";
    Shared "shared" Switch, "All that the rule matches is one source";
    SubnetRate "subnet-rate" Many("RATE"), "A further limit for each /24 or /48";
    TotalRate "total-rate" Many("RATE"), "A limit for the whole rule, which serves established sources first";
    OutTotalRate "out-total-rate" Many("RATE"), "As --total-rate, for what is sent";
    Parent "parent" One("NAME"), "The group whose totals also hold it";
    MinRate "min-rate" Many("RATE"), "What it gets first when its parent is full";
    OutMinRate "out-min-rate" Many("RATE"), "As --min-rate, for what is sent";
    Quota "quota" One("BYTES/PERIOD"), "Bytes for the whole rule, both ways together, such as 500GB/month. It needs `shaper serve --config`";
    OverQuota "over-quota" Many("RATE"), "The rate each way once the quota is used up [default: drop]";
    Suspended "suspended" Switch, "Drop the rule's frames both ways, and keep its keys";
    Framing "framing" One("FRAMING"), "What the line counts of a frame: link, ip, ethernet, docsis or pppoe [default: link]";
    WarmUp "warm-up" One("TIME"), "Start the total at a third, and reach all of it after this long at the limit";
    SynCookies "syn-cookies" Switch, "Where a total or the subnet's rate would drop a SYN, let its sender prove its address";
    DnsTruncate "dns-truncate" Switch, "Where a limit would drop a DNS query over UDP, tell its sender to ask over TCP";
    PassReplies "pass-replies" Switch, "Never limit the frames of connections that this machine opened";
    BanAfter "ban-after" One("N"), "Ban a source once N of its frames are over its rate within 5 to 10 s. A forged address can get its owner banned";
    BanFor "ban-for" One("TIME"), "How long a ban lasts";
    Fleet "fleet" Switch, "Hold the totals, rates and bans across all machines that run `serve --fleet`";
    Monitor "monitor" Switch, "Count what would be dropped, and drop nothing";
}

impl Key {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|key| key.name() == name)
    }

    /// The keys that can be read from list files, and the words that name those.
    pub const FROM_FILES: [(Self, &str); 2] =
        [(Self::Source, "source-files"), (Self::Except, "except-files")];

    /// Whether this value is a number or a switch, which TOML and JSON write without quotes.
    pub fn is_bare(self, text: &str) -> bool {
        self.form() == Form::Switch
            || (!self.is_text() && text.bytes().all(|byte| byte.is_ascii_digit()))
    }

    /// Whether its values are text, even if they have only digits.
    pub(super) fn is_text(self) -> bool {
        self == Self::Payload || matches!(self.form(), Form::One("NAME") | Form::Many("NAME"))
    }

    /// The end of a message about a word that is no key.
    pub(super) fn suggestion(word: &str) -> String {
        let names = Vec::from_iter(Self::ALL.iter().map(|key| key.name()));
        likely(word, &names).unwrap_or_else(|| format!("the keys are {}", names.join(", ")))
    }

    pub fn is_rate(self) -> bool {
        self.form() == Form::Many("RATE")
    }

    pub fn is_address(self) -> bool {
        self.form() == Form::Many("PREFIX")
    }

    /// Refuses so many values, before more are read.
    pub fn check_count(self, count: usize) -> Result<()> {
        if self.is_address() { check_prefix_count(count) } else { check_value_count(count) }
    }

    /// Whether a group may have it.
    pub fn is_of_groups(self) -> bool {
        matches!(
            self,
            Self::Parent | Self::TotalRate | Self::OutTotalRate | Self::MinRate | Self::OutMinRate
        )
    }

    /// Whether the field says which frames the rule takes.
    pub fn matches(self) -> bool {
        self <= Self::Payload
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct KeySet(u64);

const _: () = assert!(Key::ALL.len() <= u64::BITS as usize);

impl KeySet {
    pub fn has(self, key: Key) -> bool {
        self.0 >> key as u32 & 1 != 0
    }

    pub fn set(&mut self, key: Key, is_in: bool) {
        self.0 = self.0 & !(1 << key as u32) | u64::from(is_in) << key as u32;
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn keys(self) -> impl Iterator<Item = Key> {
        Key::ALL.iter().copied().filter(move |&key| self.has(key))
    }
}

pub(super) fn check_value_count(count: usize) -> Result<()> {
    require!(
        count <= MOST_VALUES,
        "a key other than source or destination may have at most 65,536 values: write each once"
    );
    Ok(())
}

impl std::fmt::Display for Key {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
