//! What an attachment's programs were loaded with, and other programs on the same maps.

use anyhow::Result;
use shaper_common::abi::{Constants, Features};

use super::maps::Maps;
use super::program::{self, Options, Programs};

pub struct Loaded<'a> {
    pub(super) maps: &'a Maps,
    pub(super) constants: &'a Constants,
}

impl Loaded<'_> {
    /// Programs with just these features, on this one's maps as far as those have the right size.
    pub(crate) fn programs_for(&self, features: Features) -> Result<Programs> {
        self.programs_as(Options::of(self.constants), features)
    }

    /// The same with other options, but for the table's size.
    pub(crate) fn programs_as(&self, options: Options, features: Features) -> Result<Programs> {
        Programs::new(options.constants(features), |name| self.maps.get(name).ok())
    }

    /// The same, but on these very maps if they will do, so that programs on other hooks can stay.
    pub(crate) fn programs_with(&self, features: Features) -> Result<Programs> {
        if !program::covers(self.constants, features) {
            return self.programs_for(features);
        }
        let mut constants = *self.constants;
        constants.features.set(Features::OUT, features.contains(Features::OUT));
        Programs::new(constants, |name| self.maps.get(name).ok())
    }

    /// Whether the programs have just these features, as far as the ingress hooks go.
    pub(crate) fn is_loaded_for(&self, features: Features) -> bool {
        program::are_alike(&Options::of(self.constants).constants(features), self.constants)
    }
}
