//! The rules that shaper itself provides.

use shaper_common::abi::RuleId;

use crate::policy::{BUILT_IN, DEFAULT, Key, Rule, Rules};

/// Far more than any neighbour needs, and far less than a flood.
const DISCOVERY: [(Key, &str); 4] = [
    (Key::Rate, "200pps"),
    (Key::Burst, "100"),
    (Key::Ipv6Prefix, "128"),
    (Key::TotalRate, "5kpps"),
];

/// Their names, ids and limits, beside `rules`.
pub fn built_in(rules: &Rules) -> [(&'static str, RuleId, Rule); 3] {
    let mut link = Rule::default();
    link.monitor = rules[DEFAULT].monitor;
    for (key, text) in DISCOVERY {
        link.set(key, &[text]).expect("the limits of discovery are spelt right");
    }
    let [allow, deny, name] = BUILT_IN;
    [
        (allow, RuleId::ALLOW, Rule::default()),
        (deny, RuleId::DENY, Rule::default()),
        (name, RuleId::LINK, link),
    ]
}
