//! A write's tags have to be those that the reads have.

use std::collections::BTreeSet;

use syn::Error;

use super::keys::{first_read, mismatch};
use crate::{method::Method, tags::TagExpr};

pub(super) fn check(method: &Method, methods: &[Method]) -> Option<Error> {
    let fault = |tag: &TagExpr| Some(Error::new(tag.kind.span(), check_tag(tag, method, methods)?));
    method.tags.iter().find_map(fault).or_else(|| check_kinds(method, methods))
}

/// Compares a tag with those of the reads.
fn check_tag(tag: &TagExpr, method: &Method, methods: &[Method]) -> Option<String> {
    let reads = methods.iter().filter(|read| read.is_read());
    let mut read_tags = reads.flat_map(|read| read.tags.iter().map(move |tag| (read, tag)));
    let kind = tag.kind.value();
    if let Some((read, other)) =
        read_tags.clone().find(|(_, other)| other.kind.value() == tag.kind.value())
    {
        if other.value.parts.len() == tag.value.parts.len() {
            let siblings = method.tags.iter().filter(|own| own.kind.value() == kind);
            let siblings: Vec<_> = siblings.map(|own| &own.value).collect();
            return mismatch(&tag.value, &siblings, &other.value, read);
        }
        return Some(format!(
            "this {kind:?} tag has `{}`, and that of `{}` has `{}`, so they are never equal; give them the same parts, or another kind",
            tag.value.text(),
            read.name(),
            other.value.text()
        ));
    }
    // Any other kind may belong to another repository, unless it looks like a slip.
    let is_named =
        |other: &TagExpr| method.tags.iter().any(|own| own.kind.value() == other.kind.value());
    let may_be_slip = |other: &TagExpr| {
        (tag.declared.is_none() || other.declared.is_none()) && is_near(&kind, &other.kind.value())
    };
    let (read, other) = read_tags.find(|(_, other)| !is_named(other) && may_be_slip(other))?;
    Some(format!(
        "no read here has a {kind:?} tag, and `{}` has {:?}; write that, or both if they are different things",
        read.name(),
        other.kind.value()
    ))
}

/// Whether two words differ only in case, in separators, as singular and plural, or by one slip.
fn is_near(one: &str, other: &str) -> bool {
    let stem = |word: &str| {
        let word = word.to_lowercase().replace(['_', '-', ' '], "");
        let singular = ["ies", "es", "s", "y", "e"].iter().find_map(|end| word.strip_suffix(end));
        singular.unwrap_or(&word).to_owned()
    };
    let (one, other) = (stem(one), stem(other));
    // Short words are often one letter apart by chance, as "cart" and "card" are.
    strsim::damerau_levenshtein(&one, &other) <= usize::from(one.len().max(other.len()) > 4)
}

fn check_kinds(method: &Method, methods: &[Method]) -> Option<Error> {
    let kinds =
        |method: &Method| method.tags.iter().map(|tag| tag.kind.value()).collect::<BTreeSet<_>>();
    let Some(key) = method.keys.first() else {
        let tag = method.tags.first().filter(|_| !method.only_tags)?;
        let mut reads = methods.iter().filter(|read| read.is_read());
        let fault = if let Some(read) = reads.clone().find(|read| read.tags.is_empty()) {
            format!(
                "`{}` has no tags, so this write would not reach its entries; add `key = ...`, or `only_tags` if it never changes them",
                read.name()
            )
        } else {
            let is_missed = |read: &&Method| kinds(read).is_disjoint(&kinds(method));
            format!(
                "`{}` has none of this write's tags, so it would not reach its entries; give it a tag of that read or its `key`, or `only_tags` if it never changes them",
                reads.find(is_missed).filter(|_| method.clears.is_empty())?.name()
            )
        };
        return Some(Error::new(tag.kind.span(), fault));
    };
    let (first, _) = first_read(key, methods).filter(|_| method.is_read())?;
    (kinds(first) != kinds(method)).then(|| {
        let fault = format!(
            "`{}` reads the same entries as `{}`; give both the same kinds of tag",
            method.name(),
            first.name()
        );
        Error::new(method.name().span(), fault)
    })
}
