use anyhow::Result;
use clap::Args;

use crate::error::{invalid, quoted, suggestion};

macro_rules! recipes {
    ($($name:ident)*) => {
        [$((stringify!($name), include_str!(concat!("../../recipes/", stringify!($name), ".toml")))),*]
    };
}

/// Each starts with a comment that says whom it is for.
const RECIPES: [(&str, &str); 10] = recipes!(web dns game sip isp vpn home lan uplinks guests);

/// Print a policy to start from, or list them
#[derive(Args)]
pub struct Recipe {
    /// Such as web or dns
    name: Option<String>,
}

impl Recipe {
    pub fn run(self) -> Result<()> {
        let Some(name) = self.name else {
            let title = |text: &'static str| {
                text.lines().next().unwrap_or_default().trim_start_matches("# ")
            };
            return Ok(RECIPES
                .iter()
                .try_for_each(|(name, text)| out!("{name:9}{}\n", title(text)))?);
        };
        let (_, text) =
            RECIPES.iter().find(|it| it.0.eq_ignore_ascii_case(&name)).ok_or_else(|| {
                invalid!(
                    "there is no recipe {}: {}",
                    quoted(&name),
                    suggestion(&name, &RECIPES.map(|it| it.0))
                )
            })?;
        Ok(out!("{text}")?)
    }
}
