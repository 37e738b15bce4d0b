//! Draws the README's picture from a real run.

use anyhow::Result;
use xshell::Shell;

use crate::{cargo, setup};

pub fn draw(sh: &Shell) -> Result<()> {
    setup::packages(sh, &["tmux"])?;
    let built = cargo::build(sh, &["bench", "--no-run", "--bench", "bench"])?;
    let screen = setup::as_root(sh, &[], &built["bench"])?.arg("picture").read()?;
    Ok(sh.write_file("docs/top.svg", anstyle_svg::Term::new().render_svg(&screen))?)
}
