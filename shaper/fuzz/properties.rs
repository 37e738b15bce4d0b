//! What must hold for any input. The fuzzers search for a breach, and the tests try seeded ones.

use bytemuck::Zeroable;
use shaper::internals::{Engine, Key, ListReader, Reading, Rule, parse_policy, read_capture};
use shaper_common::abi::{Fingerprint, Packet};
use shaper_common::packet::{Extent, Framing, Kind, kind_of, usual, walk};

/// An IP frame has the source in its header, and both ways to read its headers agree.
pub fn frame(bytes: &[u8]) {
    let mut full = Packet::zeroed();
    let is_ip = walk(&bytes, Framing::Ethernet, &mut full) == Kind::Ip;
    let source = is_ip.then_some(full.source);
    let mut quick = Packet::zeroed();
    let network = usual::network(bytes, Framing::Ethernet);
    let transport = network.and_then(|(family, network)| network.read(family, &mut quick));
    // The usual way may give up, but never gives another answer.
    if transport.is_some() {
        assert_eq!(quick, full);
        assert!(is_ip && kind_of(&bytes, &full) == Kind::Ip);
    }
    let transport = bytes.get(full.transport.into()..).unwrap_or_default();
    Fingerprint::zeroed().read(&transport, &full, Extent::whole(0));
    let tags = bytes
        .chunks_exact(4)
        .skip(3)
        .take_while(|tag| matches!(tag[..2], [0x81 | 0x91, 0] | [0x88, 0xa8]))
        .count();
    let Some((kind, ip)) =
        bytes.get(12 + 4 * tags..).and_then(<[u8]>::split_first_chunk).filter(|_| tags <= 8)
    else {
        return;
    };
    let word = |offset: usize| u32::from_be_bytes([0, 1, 2, 3].map(|byte| ip[offset + byte]));
    match kind {
        [0x08, 0] if ip.len() >= 20 => assert_eq!(source, Some([word(12), 0, 0, 0])),
        [0x86, 0xdd] if ip.len() >= 40 => assert_eq!(source, Some([8, 12, 16, 20].map(word))),
        _ => {}
    }
}

/// Rates, sizes, times, ports and all other values are written as they are read.
pub fn value(bytes: &[u8]) {
    for &key in Key::ALL {
        let [mut rule, mut again] = [Rule::default(), Rule::default()];
        if rule.set(key, &[String::from_utf8_lossy(bytes)]).is_ok() {
            again.set(key, &rule.get(key)).unwrap();
            assert_eq!(again, rule);
        }
    }
}

/// A list reads back the same, and `only` never adds to it.
pub fn list(bytes: &[u8]) {
    let read = |text: &str, only: &[&str]| {
        let reading =
            Reading { only: only.iter().map(|&it| it.into()).collect(), ..Reading::default() };
        let mut reader = ListReader::default();
        reader.add_list(text, "list", &reading).ok().map(|_| reader.finish())
    };
    let text = String::from_utf8_lossy(bytes);
    let picked = read(&text, &["NL"]).unwrap_or_default();
    if let Some(prefixes) = read(&text, &[]) {
        assert!(picked.iter().all(|prefix| prefixes.has(prefix)));
        let lines = String::from_iter(prefixes.iter().map(|prefix| format!("{prefix}\n")));
        assert_eq!(read(&lines, &[]), Some(prefixes));
    }
}

/// A policy is shown as it is read, and compiles. A refusal has nothing that a terminal would obey.
pub fn policy(bytes: &[u8]) {
    let parse = |text: &str| parse_policy(text, "policy", |_, _| Ok(())).map(|it| it.0);
    match parse(&String::from_utf8_lossy(bytes)) {
        Ok(policy) => {
            assert_eq!(parse(&policy.to_string()).unwrap(), policy);
            assert!(Engine::with_capacity(&policy, 16).is_ok() || policy.rules.len() > 64);
        }
        Err(error) => assert!(!format!("{error:#}").contains(char::is_control), "{error:#?}"),
    }
}

/// The same for a table of rules.
pub fn table(bytes: &[u8]) {
    let mapped =
        "{ path = 'table', unit = 'mbit', columns = { source = 'source', rate = 'rate' } }";
    for entry in ["'table'", mapped] {
        let read = parse_policy(&format!("rule-files = {entry}"), "policy", |name, included| {
            included.read(&String::from_utf8_lossy(bytes), name)
        });
        match read {
            Ok((read, _)) => {
                let shown = parse_policy(&read.to_string(), "shown", |_, _| Ok(())).unwrap().0;
                assert_eq!(shown.rules, read.rules);
                policy(read.to_string().as_bytes());
            }
            Err(error) => assert!(!format!("{error:#}").contains(char::is_control), "{error:#?}"),
        }
    }
}

/// Whatever the file, each segment of a frame that is read is counted once.
pub fn capture(bytes: &[u8]) {
    let (policy, _) =
        parse_policy(include_str!("../tests/fixtures/format-1/policy.toml"), "policy", |_, _| {
            Ok(())
        })
        .unwrap();
    let (mut engine, mut segments) = (Engine::with_capacity(&policy, 16).unwrap(), 0);
    let _ = read_capture(bytes, |record| {
        let judged = engine.judge(&record);
        judged.source();
        segments += judged.frame.size[0];
        Ok(())
    });
    let counts = engine.report(10).counts;
    assert_eq!(counts.passed.packets + counts.dropped.packets, segments);
}
