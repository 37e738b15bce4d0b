//! Reads the text of a policy or a list.

use std::fs::File;
use std::io::{Cursor, Read, stdin};
use std::path::Path;

use anyhow::Result;
use flate2::read::MultiGzDecoder;

use crate::error::invalid;

const MAX_TEXT: u64 = 256 << 20;
const GZIP: [u8; 2] = [0x1f, 0x8b];
const STANDARD_INPUT: &str = "-";

/// A path for messages.
pub fn name_of(path: &Path) -> String {
    if path == STANDARD_INPUT {
        "standard input".into()
    } else {
        path.to_string_lossy().escape_debug().to_string()
    }
}

/// The text of a policy or a list, plain or gzipped; `-` is standard input.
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
    let all_of = |source: Box<dyn Read>, unreadable: &dyn Fn(std::io::Error) -> anyhow::Error| {
        let mut bytes = Vec::new();
        let length = source.take(MAX_TEXT + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        if length as u64 > MAX_TEXT { Err(too_long()) } else { Ok(bytes) }
    };
    let mut bytes = all_of(source, &unreadable)?;
    if bytes.starts_with(&GZIP) {
        bytes = all_of(Box::new(MultiGzDecoder::new(Cursor::new(bytes))), &|error| {
            invalid!("{name} is gzipped, and damaged or cut short ({error}): download it again")
        })?;
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
