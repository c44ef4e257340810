//! Reads keys as people and other programs write them.

use std::{
    io::{self, BufRead, BufReader, IsTerminal, Read},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result};
use cocache_core::CacheKey;
use encoding_rs_io::DecodeReaderBytesBuilder;

/// Those of CSV, TSV and psql.
const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];

/// One key, as it was given.
pub struct Key {
    pub text: String,
    /// The keys that it can mean. An eviction too many does no harm, so all are made.
    pub spellings: Vec<String>,
    /// What it would mean as a row of several fields, where the type of the cache's keys does not say.
    pub guesses: Vec<String>,
}

/// Whatever ends the lines. Blank ones are left out.
pub fn lines(input: impl Read) -> impl Iterator<Item = Result<String>> {
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    BufReader::new(text).lines().flat_map(|line| match line.context("cannot read standard input") {
        Ok(line) => line
            .split('\r')
            .filter(|it| !it.trim().is_empty())
            .map(|it| Ok(it.to_owned()))
            .collect(),
        Err(error) => vec![Err(error)],
    })
}

/// Whether something is piped in. A pipe that stays open and silent, as some schedulers leave, has nothing.
pub fn is_waiting() -> bool {
    if io::stdin().is_terminal() {
        return false;
    }
    let (sender, answer) = mpsc::channel();
    thread::spawn(move || sender.send(lines(io::stdin().lock()).next().is_some()));
    answer.recv_timeout(Duration::from_millis(500)).unwrap_or(false)
}

/// The keys in one line or argument, for a cache whose keys have `key_parts` parts.
pub fn keys_in(text: &str, key_parts: Option<usize>) -> Vec<Key> {
    let fields: Vec<_> = text.split(SEPARATORS).map(unquoted).filter(|it| !it.is_empty()).collect();
    let key = |text: &str, more: Option<String>, guesses| {
        let mut spellings =
            vec![text.to_owned(), text.trim().to_owned(), unquoted(text), unescaped(text)];
        spellings.extend(more);
        spellings.sort();
        spellings.dedup();
        Key { text: text.to_owned(), spellings, guesses }
    };
    match key_parts {
        // Such a key is a number or the like, which has no separator.
        Some(1) => {
            let words = text.split(|c: char| {
                c.is_whitespace() || SEPARATORS.contains(&c) || "[](){}\"'".contains(c)
            });
            let keys: Vec<_> =
                words.filter(|it| !it.is_empty()).map(|it| key(it, None, Vec::new())).collect();
            // A whole key, as Redis shows it, may have any of those in its prefix.
            if keys.is_empty() || text.contains(':') && !text.contains(SEPARATORS) {
                vec![key(text, None, Vec::new())]
            } else {
                keys
            }
        }
        _ if !text.trim().contains(SEPARATORS) => vec![key(text, None, Vec::new())],
        Some(parts) if parts == fields.len() => vec![key(text, Some(tuple(&fields)), Vec::new())],
        Some(parts) if parts < fields.len() => vec![key(text, None, vec![tuple(&fields[..parts])])],
        _ => vec![key(text, None, [tuple(&fields)].into_iter().chain(fields).collect())],
    }
}

fn unquoted(field: &str) -> String {
    let inside = |quote: &str| {
        let inside = field.trim().strip_prefix(quote)?.strip_suffix(quote)?;
        Some(inside.replace(&quote.repeat(2), quote))
    };
    inside("\"").or_else(|| inside("'")).unwrap_or_else(|| field.trim().to_owned())
}

/// Undoes the escapes with which this program prints a key.
fn unescaped(text: &str) -> String {
    let mut pieces = text.split("\\u{");
    let mut plain = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let decode =
            |(digits, rest)| Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest));
        match piece.split_once('}').and_then(decode) {
            Some((character, rest)) => {
                plain.extend([character].into_iter().chain(str::chars(rest)));
            }
            None => plain.extend(["\\u{", piece]),
        }
    }
    plain.replace("\\n", "\n").replace("\\r", "\r").replace("\\t", "\t")
}

fn tuple(fields: &[String]) -> String {
    let mut key = String::new();
    for field in fields {
        // A pair with nothing in second place is an escaped part and its separator.
        (field, ()).write_key(&mut key);
    }
    key.pop();
    key
}
