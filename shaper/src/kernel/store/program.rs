//! Loads the embedded programs, on new maps or on those of a running attachment.

#![expect(unsafe_code, reason = "`dup3` onto a descriptor that aya owns")]

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result, anyhow, bail};
use aya::maps::{Map, MapData};
use aya::programs::{Program, ProgramError, ProgramInfo, loaded_programs};
use aya::{Ebpf, EbpfLoader, VerifierLogLevel};
use shaper_common::abi::{Constants, Features, Tier};

use super::maps::{self, Maps};
use super::object;
use super::sizes::{SizedMap, sized_maps};
use crate::compile::filters::shift_for;
use crate::kernel::sys::bpf;
use crate::kernel::sys::link::Link;

pub const XDP: &str = "shaper_xdp";
/// By direction.
pub const DECIDERS: [&str; 2] = [DECIDER, "shaper_out"];
pub const DECIDER: &str = "shaper_tc";
pub const DIVERTERS: [&str; 2] = ["shaper_wait", "shaper_wait_out"];
pub const STAMPER: &str = "shaper_stamp";

/// What is fixed when the programs are loaded.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub capacity: u32,
    pub has_ethernet_header: bool,
    /// Whether the attachment may have several interfaces.
    pub is_set: bool,
    /// Unless zero, take the time from [`shaper_common::abi::Head::test_time`], in ticks this long.
    pub test_tick_ns: u32,
}

impl Options {
    pub(super) fn of(constants: &Constants) -> Self {
        let Constants { capacity, is_bare_ip, is_set, test_tick_ns, .. } = *constants;
        Self { capacity, has_ethernet_header: is_bare_ip == 0, is_set: is_set != 0, test_tick_ns }
    }

    /// For a policy with these features, and no more than that takes.
    pub(super) fn constants(self, features: Features) -> Constants {
        let tier = Tier::covering(features);
        Constants {
            features: (tier.features() - Features::OPTIONAL)
                | (features & (Features::OPTIONAL | Features::OUT)),
            on_demand: features & Features::ON_DEMAND,
            tier: tier as u32,
            capacity: self.capacity,
            filter_shift: shift_for(features),
            is_bare_ip: (!self.has_ethernet_header).into(),
            test_tick_ns: self.test_tick_ns,
            is_set: self.is_set.into(),
        }
    }
}

/// Whether a program has all that a policy needs, but for what only the egress program does.
pub fn covers(constants: &Constants, features: Features) -> bool {
    constants.features.contains(features & Features::CODE)
        && constants.on_demand.contains(features & Features::ON_DEMAND)
}

/// Whether two loadings have the same code for incoming frames.
pub fn are_alike(a: &Constants, b: &Constants) -> bool {
    (a.tier, a.on_demand) == (b.tier, b.on_demand)
}

/// The object, on its maps. Each program goes through the verifier when it is first asked for.
pub struct Programs {
    ebpf: Ebpf,
    pub(super) maps: Maps,
    pub constants: Constants,
    /// Programs that already run, and stand in for those of the same names.
    borrowed: HashMap<&'static str, bpf::Program>,
    /// The same programs for the other kind of device: with an Ethernet header, or without.
    counterpart: Option<Box<Self>>,
}

impl Programs {
    /// Creates the maps, but for those that `adopted` gives by name and that have the right size.
    pub(super) fn new<'a>(
        constants: Constants,
        adopted: impl Fn(&str) -> Option<&'a MapData>,
    ) -> Result<Self> {
        let mut loader = EbpfLoader::new();
        // A test that is refused wants to know where.
        let is_test = constants.test_tick_ns != 0;
        let detail = if is_test { VerifierLogLevel::DEBUG } else { VerifierLogLevel::STATS };
        let object = object::for_tier(Tier::ALL[constants.tier as usize], is_test)?;
        loader.btf(None).verifier_log_level(detail);
        let ebpf = loader.override_global("CONSTANTS", bytemuck::bytes_of(&constants), true).load(&object).map_err(|error| {
            anyhow!("cannot create shaper's maps: {:#}; it needs Linux 6.1 or later, and free memory", anyhow!(error))
        })?;
        let own = |name: &str| {
            descriptor(ebpf.map(name).with_context(|| format!("the object has no map {name}"))?)
        };
        let sized = sized_maps(&constants);
        let provide = |name: &'static str| {
            let (old, sized) = (
                adopted(name).filter(|_| name != maps::CONSTANTS),
                sized.iter().find(|it| it.name == name),
            );
            let placeholder = own(sized.map_or(name, |it| it.placeholder))?;
            match (old, sized) {
                (Some(old), _) if sized.is_none_or(|it| has_shape(old, it)) => {
                    substitute(old, placeholder)?
                }
                (_, Some(it)) => substitute(&maps::create_named(name, it.shape)?, placeholder)?,
                (_, None) => {}
            }
            Ok((name, MapData::from_fd(placeholder.try_clone_to_owned()?)?))
        };
        let maps = maps::ALL.into_iter().map(provide).collect::<Result<_>>()?;
        Ok(Self { ebpf, maps, constants, borrowed: HashMap::new(), counterpart: None })
    }

    /// Those that suit an interface.
    pub(crate) fn for_link(&mut self, link: &Link) -> Result<&mut Self> {
        let constants =
            Constants { is_bare_ip: (!link.has_ethernet_header).into(), ..self.constants };
        if constants == self.constants {
            return Ok(self);
        }
        let new = || Self::new(constants, |name| self.maps.get(name).ok()).map(Box::new);
        let counterpart = self.counterpart.take().map_or_else(new, Ok)?;
        Ok(self.counterpart.insert(counterpart))
    }

    pub(crate) fn borrow(&mut self, name: &'static str, running: bpf::Program) {
        self.borrowed.insert(name, running);
    }

    pub fn get(&mut self, name: &str) -> Result<&Program> {
        let program = self
            .ebpf
            .program_mut(name)
            .with_context(|| format!("the object has no program {name}"))?;
        verify(program)?;
        Ok(program)
    }

    /// Hands these to the verifier side by side. One that it refuses is refused again, and reported,
    /// where it is needed.
    pub fn verify_ahead(&mut self, names: &[&str]) {
        std::thread::scope(|scope| {
            for (_, program) in self.ebpf.programs_mut().filter(|(name, _)| names.contains(name)) {
                // With no thread to be had, it is verified when it is asked for.
                let _ = std::thread::Builder::new().spawn_scoped(scope, || verify(program));
            }
        });
    }

    pub fn fd(&mut self, name: &str) -> Result<BorrowedFd<'_>> {
        if self.borrowed.contains_key(name) {
            return Ok(self.borrowed[name].as_fd());
        }
        Ok(self.get(name)?.fd()?.as_fd())
    }
}

fn verify(program: &mut Program) -> Result<()> {
    let loaded = match program {
        Program::Xdp(program) => program.load(),
        Program::SchedClassifier(program) => program.load(),
        _ => bail!("the object has a program that is neither for XDP nor for tc"),
    };
    match loaded {
        Ok(()) | Err(ProgramError::AlreadyLoaded) => Ok(()),
        Err(error) => {
            bail!("the kernel refused shaper's program, which needs Linux 6.1 or later: {error}")
        }
    }
}

fn has_shape(map: &MapData, wanted: &SizedMap) -> bool {
    map.info()
        .is_ok_and(|info| (info.value_size() as usize, info.max_entries() as usize) == wanted.shape)
}

/// Makes programs that are not yet loaded use `map`. They name their maps by descriptor.
fn substitute(map: &MapData, in_place_of: BorrowedFd) -> Result<()> {
    // SAFETY: both descriptors are open. aya's stays open, on another map of its type.
    let result = unsafe {
        libc::dup3(map.fd().as_fd().as_raw_fd(), in_place_of.as_raw_fd(), libc::O_CLOEXEC)
    };
    Ok(nix::errno::Errno::result(result).map(drop)?)
}

fn descriptor(map: &Map) -> Result<BorrowedFd<'_>> {
    match map {
        Map::Array(map) | Map::ArrayOfMaps(map) | Map::PerCpuArray(map) | Map::RingBuf(map) => {
            Ok(map.fd().as_fd())
        }
        _ => bail!("the object has a map of an unexpected type"),
    }
}

/// A loaded program, anybody's.
pub fn with_id(id: u32) -> Result<ProgramInfo> {
    loaded_programs()
        .filter_map(Result::ok)
        .find(|program| program.id() == id)
        .with_context(|| format!("the program {id} has just gone; try again"))
}

/// How to name a program to the user.
pub fn title(program: &ProgramInfo) -> String {
    format!("{} (id {})", program.name_as_str().unwrap_or_default(), program.id())
}
