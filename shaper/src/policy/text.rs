//! Reads the text of a policy or a list.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::Path;

use anyhow::Result;

use crate::error::invalid;

const MAX_TEXT: u64 = 256 << 20;
const STANDARD_INPUT: &str = "-";

/// A path for messages.
pub fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT {
        "standard input".into()
    } else {
        path.to_string_lossy().escape_debug().to_string()
    }
}

/// The text of a policy or a list; `-` is standard input.
pub fn read_text(path: &Path) -> Result<String> {
    let name = name_of(path);
    let unreadable = |error| invalid!("cannot read {name}: {error}");
    let too_long = || {
        invalid!(
            "{name} is over 256 MiB, the most for a policy or a list: check that it is the right file"
        )
    };
    let source: Box<dyn Read> = if path == STANDARD_INPUT {
        Box::new(stdin())
    } else {
        let file = File::open(path).map_err(unreadable)?;
        if file.metadata()?.len() > MAX_TEXT {
            return Err(too_long());
        }
        Box::new(file)
    };
    let mut bytes = Vec::new();
    if source.take(MAX_TEXT + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64 > MAX_TEXT {
        return Err(too_long());
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
