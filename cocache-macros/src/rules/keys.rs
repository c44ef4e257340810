//! A write has to name the very keys that the reads use.

use std::collections::BTreeSet;

use quote::ToTokens;
use syn::{Error, Expr};

use crate::{
    attribute::Role,
    caches::Cache,
    keys::{Key, long_name_of, name_of, normalisers_in},
    method::Method,
    options::Options,
    tags::TagExpr,
};

/// The first read with `key`'s family, which sets the shape of all keys in it.
pub(crate) fn first_read<'m>(key: &Key, methods: &'m [Method]) -> Option<(&'m Method, &'m Key)> {
    let reads = methods.iter().filter(|method| method.is_read());
    reads
        .filter_map(|read| Some((read, read.keys.first()?)))
        .find(|(_, other)| other.family() == key.family())
}

pub(super) fn check(
    method: &Method,
    key: &Key,
    methods: &[Method],
    options: &Options,
) -> Option<Error> {
    let is_word = |family: &str| {
        family.starts_with(|first: char| first.is_alphabetic()) && !family.contains([':', '\\'])
    };
    if let Some(family) = key.family_literal().filter(|family| !is_word(&family.value())) {
        return Some(Error::new(
            family.span(),
            "a key's family begins with a letter and has no `:` or `\\`; write a word such as \"email\"",
        ));
    }
    let fault = match first_read(key, methods) {
        Some((read, other)) if other.parts.len() != key.parts.len() => format!(
            "the key `{}` does not match `{}`, by which `{}` reads; write a key with the same parts, `skip(...)` an argument that is no part of it, or give another kind of read a family: `key = (\"email\", email)`",
            key.text(),
            other.text(),
            read.name()
        ),
        None if methods.iter().any(Method::is_read) => format!(
            "no read has a key like `{}`; write the key of a read, with its family if it has one",
            key.text()
        ),
        Some((read, other)) if !std::ptr::eq(read, method) => {
            let is_implicit_write = method.is_write() && !key.explicit;
            let unlike = is_implicit_write.then(|| unlike_names(key, other, read, options));
            unlike
                .flatten()
                .or_else(|| mismatch(key, &method.keys.iter().collect::<Vec<_>>(), other, read))?
        }
        _ => return None,
    };
    Some(Error::new_spanned(&key.origin, fault))
}

/// The name of `part`, where `user_id` counts as `id` in the repository "user".
fn short_name(part: &Expr, options: &Options) -> Option<String> {
    let (name, own) = (name_of(part)?, options.name.as_ref().map(|own| own.value() + "_"));
    Some(own.and_then(|own| name.strip_prefix(&own).map(str::to_owned)).unwrap_or(name))
}

/// Puts the arguments of each write without a `key` into the order that the read has them in.
pub(crate) fn order_like_reads(methods: &mut [Method], options: &Options) {
    for at in 0..methods.len() {
        let method = &methods[at];
        let Some(key) = method.keys.first().filter(|key| method.is_write() && !key.explicit) else {
            continue;
        };
        let Some((_, read)) = first_read(key, methods) else { continue };
        let order: Vec<_> = read.parts.iter().map(|part| short_name(part, options)).collect();
        let place = |part: &Expr| order.iter().position(|name| *name == short_name(part, options));
        if key.parts.iter().all(|part| place(part).is_some()) {
            methods[at].keys[0].parts.sort_by_key(place);
        }
    }
}

/// Arguments of the right types may still be other things than the read's, so only equal names will do.
fn unlike_names(key: &Key, other: &Key, read: &Method, options: &Options) -> Option<String> {
    let differ = |(own, theirs)| short_name(own, options) != short_name(theirs, options);
    key.parts.iter().zip(&other.parts).any(differ).then(|| {
        format!(
            "`{}` reads by `{}`, and this write has `{}`; give its arguments the read's names, or say which are the same with `key = ...`, in the read's order",
            read.name(),
            other.text(),
            key.text()
        )
    })
}

/// Why `key` would not have the text of `other`, a key or a tag of `read` with as many parts.
/// `siblings` are all keys or tags of the method that `key` belongs to.
pub(super) fn mismatch(key: &Key, siblings: &[&Key], other: &Key, read: &Method) -> Option<String> {
    // A friendship is cached from both sides, so its write has the same parts in both orders.
    let sorted = |key: &Key| -> BTreeSet<_> {
        key.parts.iter().map(|part| part.to_token_stream().to_string()).collect()
    };
    let is_mirrored = siblings
        .iter()
        .any(|sibling| sorted(sibling) == sorted(key) && misplaced(sibling, other).is_none());
    let misplaced = misplaced(key, other).filter(|_| !is_mirrored);
    key.parts.iter().zip(&other.parts).enumerate().find_map(|(at, (own, theirs))| {
        let (read, own_text) = (read.name(), own.to_token_stream());
        if misplaced == Some(at) {
            return Some(format!(
                "`{own_text}` stands in another place than in `{}`, which `{read}` has; write the parts in that order",
                other.text()
            ));
        }
        (normalisers_in(own) != normalisers_in(theirs)).then(|| {
            format!(
                "`{read}` has `{}`, which may be spelled differently from `{own_text}`; make the same calls in both",
                theirs.to_token_stream()
            )
        })
    })
}

/// The position of a part of `key` that is named like another part of `other`, and not like its own.
fn misplaced(key: &Key, other: &Key) -> Option<usize> {
    let names = |key: &Key, part: &Expr| -> BTreeSet<_> {
        // `(team.id, user.id)` has one name twice, which says nothing about its order.
        let is_unique = key.parts.iter().filter(|it| name_of(it) == name_of(part)).count() == 1;
        name_of(part).filter(|_| is_unique).into_iter().chain(long_name_of(part)).collect()
    };
    let is_like = |own, theirs| !names(key, own).is_disjoint(&names(other, theirs));
    key.parts.iter().zip(&other.parts).position(|(own, theirs)| {
        !is_like(own, theirs) && other.parts.iter().any(|theirs| is_like(own, theirs))
    })
}

/// A row that is cached under several families of keys changes under all of them at once.
pub(super) fn check_reach(write: &Method, methods: &[Method], caches: &[Cache]) -> Option<Error> {
    let reads = || methods.iter().filter(|read| read.is_read());
    if let Some(name) = write.leaves.iter().find(|name| reads().all(|read| read.name() != *name)) {
        return Some(Error::new(name.span(), format!("there is no read `{name}`; name a `get`")));
    }
    let first = write.keys.first().filter(|_| write.is_write())?;
    let is_changed = |read: &&Method| {
        let value = |key| Cache::of(caches, key).value.to_token_stream().to_string();
        write.keys.iter().any(|key| value(key) == value(&read.keys[0]))
    };
    let inserts = write.keys.iter().any(|key| write.result_in(key).is_some());
    let is_reached = |read: &Method| {
        let shares_tag = |tag: &TagExpr| {
            // A cached "missing" has no tag from its value, so an insert cannot reach it by one.
            let mut own =
                read.tags.iter().filter(|it| !inserts || read.result_in_tag(it).is_none());
            own.any(|it| it.kind.value() == tag.kind.value())
        };
        write.keys.iter().any(|key| key.family() == read.family())
            || write.tags.iter().any(shares_tag)
            || Cache::of(caches, &read.keys[0]).is_cleared_by(write)
            || reads().any(|it| it.family() == read.family() && write.leaves.contains(it.name()))
    };
    // Two reads of one type with caches of their own, such as two counts, need not be the same row.
    let row = caches[0].value.to_token_stream().to_string();
    let is_row = |read: &Method| {
        read.value.as_ref().is_none_or(|value| value.to_token_stream().to_string() == row)
    };
    let shares_row = |read: &&Method| is_changed(read) && is_row(read);
    let read = reads().filter(shares_row).find(|read| !is_reached(read))?;
    let fault = format!(
        "`{name}` caches the same values under `{}`, and would keep the old one; add a `key` like that or a `tag` that both have, or write `leaves({name})` if this write never changes what it returns",
        read.keys[0].text(),
        name = read.name(),
    );
    Some(Error::new_spanned(&first.origin, fault))
}

/// Two reads may share keys if both say so with the same names, or if one is plainly the batch form
/// of the other.
pub(super) fn check_sharing(earlier: &Method, later: &Method, options: &Options) -> Option<Error> {
    let (first, second) = (earlier.keys.first()?, later.keys.first()?);
    let same_family = earlier.is_read()
        && later.is_read()
        && first.family() == second.family()
        && first.parts.len() == second.parts.len();
    let batch_form = matches!(earlier.role, Role::Get) != matches!(later.role, Role::Get)
        && first.text() == second.text();
    let is_alike = |(one, other)| {
        let names = short_name(one, options).zip(short_name(other, options));
        names.is_none_or(|(one, other)| one == other)
    };
    let both_say_so =
        first.explicit && second.explicit && first.parts.iter().zip(&second.parts).all(is_alike);
    let intended = batch_form || both_say_so || earlier.name() == later.name();
    (same_family && !intended).then(|| {
        let (earlier, later) = (earlier.name(), later.name());
        let parts = second.text();
        let parts = parts.strip_prefix('(').and_then(|parts| parts.strip_suffix(')')).unwrap_or(&parts);
        let fault = format!("`{later}` would share storage keys with `{earlier}`; set it apart with `key = (\"{later}\", {parts})`, or write the same `key = ...` on both if they read the same entries");
        Error::new_spanned(&second.origin, fault)
    })
}
