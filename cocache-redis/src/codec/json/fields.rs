//! Tells whether a stored document has the fields of the reader's type.
//!
//! The reader writes the decoded value again. Equal bytes settle it. Otherwise each field is counted
//! by its path in both documents, so that order and white space do not matter.
//!
//! A field that `skip_serializing_if` left out looks like one that the writer never knew. So the
//! writer names those in a *trailer* of white space after the document, which every other reader of
//! JSON ignores. Where serde does not name them, the trailer ends with a *stamp* of the program, and only
//! the same program can be sure of having the same fields. docs/format.md has the layout.

use std::{
    any::type_name,
    collections::BTreeMap,
    fmt,
    hash::{DefaultHasher, Hasher},
};

use cocache_api::FieldDiff;
use fnv::FnvHasher;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};

/// The trailer's digits, in base 4.
const DIGITS: [u8; 4] = *b" \t\n\r";
const DIGITS_PER_MARK: usize = 16;
/// One less, which tells a stamp from a mark.
const DIGITS_PER_STAMP: usize = 15;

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

/// A hash of the field names from the top of a document down to one field. An array adds nothing to
/// it, so all its items have the same paths.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Path(u64);

impl Path {
    pub(super) const ROOT: Self = Self(0xcbf2_9ce4_8422_2325);

    #[inline]
    pub(super) fn child(self, name: &str) -> Self {
        let mut hasher = FnvHasher::with_key(self.0);
        hasher.write(name.as_bytes());
        // No name has this byte, so "ab" and "c" do not hash as "a" and "bc" do.
        hasher.write(&[0xff]);
        Self(hasher.finish())
    }

    /// What the trailer holds for a field that was left out `count` times.
    fn mark(self, count: u64) -> [u8; DIGITS_PER_MARK] {
        let mut hasher = FnvHasher::with_key(self.0);
        hasher.write(&count.to_be_bytes());
        digits(hasher.finish())
    }
}

/// How often each field occurs.
type Counts = BTreeMap<Path, u64>;

/// The fields that were left out of a document.
#[derive(Default)]
pub(super) struct Omitted {
    pub(super) named: Counts,
    /// Whether there may be more, in or beside a `flatten`.
    pub(super) has_unnamed: bool,
}

impl Omitted {
    pub(super) fn is_empty(&self) -> bool {
        self.named.is_empty() && !self.has_unnamed
    }
}

pub(super) fn append_trailer<V>(omitted: &Omitted, document: &mut Vec<u8>) {
    document.extend(omitted.named.iter().flat_map(|(path, count)| path.mark(*count)));
    if omitted.has_unnamed {
        document.extend(stamp::<V>());
    }
}

/// `own` is the value of `stored` as the reader writes it, with the `omitted` fields left out.
pub(super) fn compare<V>(
    stored: &[u8],
    own: &[u8],
    Omitted { named: omitted, has_unnamed }: &Omitted,
) -> Result<FieldDiff, serde_json::Error> {
    let (document, trailer) = stored.split_at(stored.trim_ascii_end().len());
    let marks = trailer.chunks_exact(DIGITS_PER_MARK);
    let may_have_missing = *has_unnamed && marks.remainder() != stamp::<V>();
    let mut marks: Vec<_> = marks.collect();
    marks.sort_unstable();

    // The counts of equal documents would cancel out.
    let (mut found, mut needed) = if document == own {
        (Counts::new(), Counts::new())
    } else {
        (count_fields(document)?, count_fields(own)?)
    };
    for (path, count) in omitted {
        *needed.entry(*path).or_default() += count;
    }

    let (mut diff, mut used_marks) = (FieldDiff { may_have_missing, ..FieldDiff::default() }, 0);
    for (path, needed) in needed {
        let found = found.remove(&path).unwrap_or(0);
        if found >= needed {
            diff.has_unknown |= found > needed;
        } else if marks.binary_search(&&path.mark(needed - found)[..]).is_ok() {
            used_marks += 1;
        } else if marks.is_empty() && omitted.get(&path).is_some_and(|it| needed - found <= *it) {
            // A writer that leaves a trailer names every field that it has left out.
            diff.may_have_missing = true;
        } else {
            diff.has_missing = true;
        }
    }
    diff.has_unknown |= !found.is_empty() || used_marks < marks.len();
    Ok(diff)
}

fn count_fields(document: &[u8]) -> Result<Counts, serde_json::Error> {
    let mut counts = Counts::new();
    let counter = Counter { path: Path::ROOT, counts: &mut counts };
    counter.deserialize(&mut serde_json::Deserializer::from_slice(document))?;
    Ok(counts)
}

/// Counts the fields of one value, which stands at `path`.
struct Counter<'a> {
    path: Path,
    counts: &'a mut Counts,
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<(), D::Error> {
        value.deserialize_any(self)
    }
}

macro_rules! no_fields {
    ($($visit:ident($($Scalar:ty)?),)+) => {$(
        fn $visit<E>(self $(, _: $Scalar)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON")
    }

    no_fields! {
        visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64),
        visit_str(&str),
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Counter { path: self.path, counts: self.counts })?.is_some() {
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(path) = fields.next_key_seed(FieldOf(self.path))? {
            *self.counts.entry(path).or_default() += 1;
            fields.next_value_seed(Counter { path, counts: self.counts })?;
        }
        Ok(())
    }
}

/// Reads a field's name as its path, without copying the name.
struct FieldOf(Path);

impl<'de> DeserializeSeed<'de> for FieldOf {
    type Value = Path;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<Path, D::Error> {
        name.deserialize_str(self)
    }
}

impl Visitor<'_> for FieldOf {
    type Value = Path;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Path, E> {
        Ok(self.0.child(name))
    }
}
