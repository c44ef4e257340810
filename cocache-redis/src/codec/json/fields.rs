//! Tells whether a stored document has the fields of the reader's type.
//!
//! Each field counts by its path, so that order and white space do not matter. Equal checksums of the
//! paths settle it. Otherwise the reader writes the decoded value again, and counts them in both documents.
//!
//! A field that `skip_serializing_if` left out looks like one that the writer never knew. So the
//! writer names those in a *trailer* of white space after the document, which every other reader of
//! JSON ignores. Where serde does not name them, the trailer ends with a *stamp* of the program, and only
//! the same program can be sure of having the same fields. docs/format.md has the layout.

use std::{
    any::type_name,
    hash::{DefaultHasher, Hasher},
};

use cocache_api::FieldDiff;
use fnv::FnvHasher;
use serde::Serialize;

use super::{
    document::for_each_field,
    path::{Checksum, Path},
    shape::{Counts, Shape},
};

/// The trailer's digits, in base 4.
const DIGITS: [u8; 4] = *b" \t\n\r";
const DIGITS_PER_MARK: usize = 16;
/// One less, which tells a stamp from a mark.
const DIGITS_PER_STAMP: usize = 15;
/// The trailer which says that no field was left out.
const NONE_OMITTED: &[u8] = b" ";

fn digits<const N: usize>(hash: u64) -> [u8; N] {
    let folded = hash ^ (hash >> 32);
    std::array::from_fn(|digit| DIGITS[(folded >> (2 * digit) & 3) as usize])
}

fn stamp<V>() -> [u8; DIGITS_PER_STAMP] {
    let mut hasher = DefaultHasher::new();
    hasher.write_u64(cocache_build_id::build_id());
    hasher.write(type_name::<V>().as_bytes());
    digits(hasher.finish())
}

/// What the trailer holds for a field that was left out `count` times.
fn mark(path: Path, count: u64) -> [u8; DIGITS_PER_MARK] {
    let mut hasher = FnvHasher::with_key(path.0);
    hasher.write(&count.to_be_bytes());
    digits(hasher.finish())
}

pub(super) fn append_trailer<V>(shape: &Shape, document: &mut Vec<u8>) {
    document.extend(shape.omitted.iter().flat_map(|(path, count)| mark(*path, *count)));
    if shape.may_omit_unnamed {
        document.extend(stamp::<V>());
    }
}

/// `encoded` with a trailer, if it has fields. Without one, it could be from a writer that names no omissions.
pub(super) fn with_some_trailer(mut encoded: Vec<u8>) -> Vec<u8> {
    if matches!(encoded.last(), Some(b'}' | b']')) && encoded.contains(&b'{') {
        encoded.extend(NONE_OMITTED);
    }
    encoded
}

/// `value` is what `stored` decodes to.
pub(super) fn compare<V: Serialize>(stored: &[u8], value: &V) -> serde_json::Result<FieldDiff> {
    let Shape { written, omitted, may_omit_unnamed } = &Shape::of(value)?;
    let (document, trailer) = stored.split_at(stored.trim_ascii_end().len());
    let mut checksum = Checksum::default();
    for_each_field(document, |path| checksum.add(path));
    let has_same_fields = checksum == *written;
    if has_same_fields && trailer.len() < DIGITS_PER_MARK && omitted.is_empty() && !may_omit_unnamed
    {
        return Ok(FieldDiff::default());
    }

    let marks = trailer.chunks_exact(DIGITS_PER_MARK);
    let may_have_missing = *may_omit_unnamed && marks.remainder() != stamp::<V>();
    // A writer that leaves a trailer names every field that it has left out, as far as serde does.
    let names_omissions = trailer == NONE_OMITTED || trailer.len() >= DIGITS_PER_STAMP;
    let mut marks: Vec<_> = marks.collect();
    marks.sort_unstable();

    // The counts of equal fields would cancel out.
    let (mut found, mut needed) = if has_same_fields {
        (Counts::new(), Counts::new())
    } else {
        (count_fields(document), count_fields(&serde_json::to_vec(value)?))
    };
    for (path, count) in omitted {
        *needed.entry(*path).or_default() += count;
    }

    let (mut diff, mut used_marks) = (FieldDiff { may_have_missing, ..FieldDiff::default() }, 0);
    for (path, needed) in needed {
        let found = found.remove(&path).unwrap_or(0);
        if found >= needed {
            diff.has_unknown |= found > needed;
        } else if marks.binary_search(&&mark(path, needed - found)[..]).is_ok() {
            used_marks += 1;
        } else if !names_omissions && omitted.get(&path).is_some_and(|it| needed - found <= *it) {
            diff.may_have_missing = true;
        } else {
            diff.has_missing = true;
        }
    }
    diff.has_unknown |= !found.is_empty() || used_marks < marks.len();
    Ok(diff)
}

fn count_fields(document: &[u8]) -> Counts {
    let mut counts = Counts::new();
    for_each_field(document, |path| *counts.entry(path).or_default() += 1);
    counts
}
