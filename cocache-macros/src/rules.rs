//! Mistakes that show only in the repository as a whole. Most would leave stale or wrong values behind.

use std::collections::BTreeSet;

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::Error;

use crate::{
    attribute::Role, caches::Cache, forms::Form, keys::Key, method::Method, options::Options,
    paths::has_word,
};

pub(crate) fn check(form: &Form, options: &Options, methods: &[Method]) -> Vec<Error> {
    let (mut errors, caches) = (form.check(), Cache::all(&options.value, methods));
    if let Some(word) = methods
        .iter()
        .find_map(|method| method.loading.detached.as_ref())
        .filter(|_| !shares_inner(methods))
    {
        let fault =
            format!("a `{word}` load shares the inner value, so every method has to take `&self`");
        errors.push(Error::new(word.span(), fault));
    }
    for (position, method) in methods.iter().enumerate() {
        errors.extend(method.keys.iter().filter_map(|key| check_key(key, methods)));
        errors
            .extend(methods[..position].iter().find_map(|earlier| check_sharing(earlier, method)));
        errors.extend(check_tags(method, methods));
        errors.extend(check_body(method, methods, form));
        errors.extend(check_clears(method, &caches));
        errors.extend(check_name(method, &caches, form));
    }
    errors
}

pub(crate) fn check_options(form: &Form, options: &Options, methods: &[Method]) -> Vec<Error> {
    let is_generic = !form.generics().params.is_empty() || has_word(&options.value, "Self");
    let name = match (options.name.as_ref().or(options.key_prefix.as_ref()), is_generic) {
        (Some(name), true) => Some(Error::new(
            name.span(),
            "all uses of a generic repository would share this; remove it, and name each: `builder(\"user\", inner)`",
        )),
        (_, false) if options.name.is_none() => {
            Some(Error::new(Span::call_site(), "the cache needs a name; add `name = \"user\"`"))
        }
        _ => None,
    };
    let has_several = methods.iter().any(|method| method.value.is_some());
    let prefix =
        options.key_prefix.as_ref().filter(|prefix| has_several && !prefix.value().ends_with(':'));
    let prefix = prefix.map(|prefix| {
        let fault =
            "with several caches, this has to end in `:`, or the others' keys would lie inside it";
        Error::new(prefix.span(), fault)
    });
    [name, prefix, check_background(options, methods)].into_iter().flatten().collect()
}

fn check_clears(method: &Method, caches: &[Cache]) -> Option<Error> {
    let is_unknown = |family: &&syn::LitStr| {
        caches.iter().all(|cache| cache.family.as_ref() != Some(&family.value()))
    };
    let family = method.clears.iter().flatten().find(is_unknown)?;
    let fault = "no read with a `value` of its own has this family; name one that has, or write `clear` alone for every cache";
    Some(Error::new(family.span(), fault))
}

/// The wrapper's own methods would hide one of the same name, or clash with it.
fn check_name(method: &Method, caches: &[Cache], form: &Form) -> Option<Error> {
    let name = method.name();
    let is_taken = (caches.len() > 1 && name == "close")
        || caches[1..].iter().any(|cache| cache.field == *name)
        || (!matches!(form, Form::Trait(_))
            && ["builder", "cache", "inner"].iter().any(|own| name == own));
    is_taken.then(|| {
        Error::new(name.span(), format!("the wrapper has its own `{name}`; rename this method"))
    })
}

/// A read that borrows its arguments could neither refresh nor be left to go on.
fn check_background(options: &Options, methods: &[Method]) -> Option<Error> {
    let option = options.background.as_ref()?;
    let read =
        methods.iter().find(|method| method.is_read() && method.loading.detached.is_none())?.name();
    let fault = format!(
        "`{option}` loads in the background, which needs a copy of the arguments; add `detached` to the `#[cache]` of `{read}`"
    );
    Some(Error::new(read.span(), fault))
}

/// Whether clones of the wrapper, and its loads, can share the inner value.
pub(crate) fn shares_inner(methods: &[Method]) -> bool {
    let mut receivers = methods.iter().filter_map(|method| method.signature.receiver());
    receivers.all(|receiver| receiver.reference.is_some() && receiver.mutability.is_none())
}

/// The first read with `key`'s family, which sets the shape of all keys in it.
pub(crate) fn first_read<'m>(key: &Key, methods: &'m [Method]) -> Option<(&'m Method, &'m Key)> {
    let reads = methods.iter().filter(|method| method.is_read());
    reads
        .filter_map(|read| Some((read, read.keys.first()?)))
        .find(|(_, other)| other.family() == key.family())
}

fn check_key(key: &Key, methods: &[Method]) -> Option<Error> {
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
        _ => return None,
    };
    Some(Error::new_spanned(&key.origin, fault))
}

fn check_tags(method: &Method, methods: &[Method]) -> Option<Error> {
    let kinds =
        |method: &Method| method.tags.iter().map(|tag| tag.kind.value()).collect::<BTreeSet<_>>();
    let Some(key) = method.keys.first() else {
        let tag = method.tags.first().filter(|_| !method.only_tags)?;
        let read = methods.iter().find(|read| read.is_read() && read.tags.is_empty())?.name();
        let fault = format!(
            "`{read}` has no tags, so this write would not reach its entries; add `key = ...`, or `only_tags` if it never changes them"
        );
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

/// Two reads may share keys if both say so, or if one is plainly the batch form of the other.
fn check_sharing(earlier: &Method, later: &Method) -> Option<Error> {
    let (first, second) = (earlier.keys.first()?, later.keys.first()?);
    let same_family = earlier.is_read()
        && later.is_read()
        && first.family() == second.family()
        && first.parts.len() == second.parts.len();
    let batch_form = matches!(earlier.role, Role::Get) != matches!(later.role, Role::Get)
        && first.text() == second.text();
    let intended =
        batch_form || (first.explicit && second.explicit) || earlier.name() == later.name();
    (same_family && !intended).then(|| {
        let (earlier, later) = (earlier.name(), later.name());
        let parts = second.text();
        let parts = parts.strip_prefix('(').and_then(|parts| parts.strip_suffix(')')).unwrap_or(&parts);
        let fault = format!("`{later}` would share storage keys with `{earlier}`; set it apart with `key = (\"{later}\", {parts})`, or write `key = ...` on both if they read the same entries");
        Error::new_spanned(&second.origin, fault)
    })
}

/// On the inner value, such a body would write behind the cache's back. On the wrapper, it would
/// pass over an override. Only the user knows which is right.
fn check_body(method: &Method, methods: &[Method], form: &Form) -> Option<Error> {
    let body = method.body.as_ref().filter(|_| !method.annotated)?;
    let mut writes =
        methods.iter().filter(|other| other.is_write() || matches!(other.role, Role::Compose));
    let is_free = matches!(form, Form::Module(_));
    let call = writes.find_map(|write| find_call(body.to_token_stream(), write, is_free))?;
    let (name, own) = (method.name(), "`#[cache(evict, key = ...)]` of its own");
    let fault = if method.is_function {
        format!("this call would not reach the cache; give `{name}` a {own}")
    } else {
        format!(
            "forwarded to the inner value, this call would not reach the cache; put `#[cache(compose)]` on `{name}` to run its body on the wrapper, or give it {own}"
        )
    };
    Some(Error::new(call.span(), fault))
}

/// Finds `self.method` or `Self::method`, or the bare name of a free function.
fn find_call(tokens: TokenStream, method: &Method, is_free: bool) -> Option<syn::Ident> {
    let mut could_be_call = is_free;
    tokens.into_iter().find_map(|token| match token {
        TokenTree::Ident(ident) if could_be_call && ident == *method.name() => Some(ident),
        TokenTree::Punct(punct) if matches!(punct.as_char(), '.' | ':') => {
            could_be_call &= !is_free;
            None
        }
        other => {
            could_be_call = is_free
                || matches!(&other, TokenTree::Ident(ident) if ident == "self" || ident == "Self");
            let TokenTree::Group(group) = other else { return None };
            find_call(group.stream(), method, is_free)
        }
    })
}
