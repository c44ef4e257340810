//! The keys of a trace, read as they are needed.

use std::{
    fs::File,
    io::{self, BufReader, Bytes, Read},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use rand_distr::Zipf;

/// The limit of a storage key, less room for the prefix.
const LONGEST_LINE: usize = 8000;

const GENERATED_REQUESTS: usize = 200_000;
const GENERATED_KEYS: f64 = 50_000.0;

pub type Keys = Box<dyn Iterator<Item = Result<String>> + Send>;

pub fn open(path: Option<&Path>) -> Result<Keys> {
    let Some(path) = path else {
        let ranks = SmallRng::seed_from_u64(1).sample_iter(Zipf::new(GENERATED_KEYS, 1.0)?);
        return Ok(Box::new(ranks.take(GENERATED_REQUESTS).map(|rank| Ok(rank.to_string()))));
    };
    let name = path.display().to_string();
    let input: Box<dyn Read + Send> = match &*name {
        "-" => Box::new(io::stdin()),
        _ => Box::new(File::open(path).with_context(|| format!("cannot open {name}"))?),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut lines = Lines { bytes: BufReader::new(text).bytes(), number: 1 };
    Ok(Box::new(std::iter::from_fn(move || {
        lines.next_key().with_context(|| format!("{name}, line {}", lines.number)).transpose()
    })))
}

struct Lines<R> {
    bytes: Bytes<R>,
    number: u64,
}

impl<R: Read> Lines<R> {
    /// Any line end will do. Blank lines and the space around a key do not count.
    fn next_key(&mut self) -> Result<Option<String>> {
        let mut line = Vec::new();
        loop {
            let byte = self.bytes.next().transpose()?;
            if let Some(byte) = byte.filter(|byte| !matches!(byte, b'\r' | b'\n')) {
                ensure!(
                    line.len() < LONGEST_LINE,
                    "a key has at most {LONGEST_LINE} bytes, one key on each line"
                );
                line.push(byte);
                continue;
            }
            let key = str::from_utf8(&line).ok().filter(|key| !key.contains('\0'));
            let key = key.context("not UTF-8 text; unpack the trace, or save it as UTF-8")?.trim();
            self.number += u64::from(byte == Some(b'\n'));
            match (key, byte) {
                ("", None) => return Ok(None),
                ("", Some(_)) => line.clear(),
                _ => return Ok(Some(key.to_owned())),
            }
        }
    }
}
