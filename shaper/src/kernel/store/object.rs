//! The eBPF object, less what one loading has no use for. aya would take some 50 MB over the whole of it.

use anyhow::{Context, Result};
use memchr::memmem;
use object::{Object, ObjectSection};
use shaper_common::abi::Tier;

use super::program::{DECIDERS, XDP};

/// Built by `cargo xtask build-ebpf`.
static OBJECT: &[u8] = include_bytes!("limiter.bpf.o");
/// Where the header of `.BTF.ext` has `line_info_len`.
const LENGTH_OF_LINES: usize = 20;

/// With the programs of one tier, under the names that all releases look for. Only the verifier's messages
/// have a use for the source's lines, which aya copies whole for each function.
pub(super) fn for_tier(tier: Tier, keeps_lines: bool) -> Result<Vec<u8>> {
    let (file, mut bytes) = (object::File::parse(OBJECT)?, OBJECT.to_vec());
    let start_of = |name| {
        let range = file.section_by_name(name).and_then(|section| section.file_range());
        range.map(|(start, _)| start as usize).with_context(|| format!("the object has no {name}"))
    };
    let symbols = start_of(".strtab")?;
    for (name, other) in
        [XDP, DECIDERS[0], DECIDERS[1]].into_iter().flat_map(|name| Tier::ALL.map(|it| (name, it)))
    {
        let with_tier = format!("{name}_{}\0", other.name());
        if other == tier {
            memmem::find_iter(OBJECT, &with_tier).for_each(|start| bytes[start + name.len()] = 0);
        } else if let Some(start) = memmem::find(&OBJECT[symbols..], with_tier.as_bytes()) {
            // aya passes over a program whose symbol has no name.
            bytes[symbols + start] = 0;
        }
    }
    if !keeps_lines {
        bytes[start_of(".BTF.ext")? + LENGTH_OF_LINES..][..size_of::<u32>()].fill(0);
    }
    Ok(bytes)
}
