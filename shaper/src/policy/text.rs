//! Reads the text of a policy or a list.

use std::fs::File;
use std::io::{self, Cursor, Read, stdin};
use std::path::Path;

use anyhow::{Error, Result};
use flate2::read::MultiGzDecoder;

use crate::error::{invalid, require};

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
    let bytes = match path == STANDARD_INPUT {
        true => all_of(stdin(), &name, unreadable)?,
        false => read_bytes(&File::open(path).map_err(unreadable)?, &name)?,
    };
    decode(bytes, &name)
}

pub fn read_bytes(file: &File, name: &str) -> Result<Vec<u8>> {
    check_length(file.metadata()?.len(), name)?;
    all_of(file, name, |error| invalid!("cannot read {name}: {error}"))
}

pub fn decode(mut bytes: Vec<u8>, name: &str) -> Result<String> {
    if bytes.starts_with(&GZIP) {
        bytes = all_of(MultiGzDecoder::new(Cursor::new(bytes)), name, |error| {
            invalid!("{name} is gzipped, and damaged or cut short ({error}): download it again")
        })?;
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

fn all_of(
    source: impl Read,
    name: &str,
    unreadable: impl Fn(io::Error) -> Error,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(MAX_TEXT + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    check_length(bytes.len() as u64, name).map(|()| bytes)
}

fn check_length(length: u64, name: &str) -> Result<()> {
    require!(
        length <= MAX_TEXT,
        "{name} is over 256 MiB, the most for a policy or a list: check that it is the right file"
    );
    Ok(())
}
