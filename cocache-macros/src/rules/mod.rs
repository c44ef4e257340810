//! Mistakes that show only in the repository as a whole. Most would leave stale or wrong values behind.

mod calls;
mod keys;
mod tags;

use proc_macro2::Span;
use syn::Error;

pub(crate) use self::keys::{first_read, order_like_reads};
use crate::{caches::Cache, forms::Form, method::Method, options::Options, paths::has_word};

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
        let earlier = &methods[..position];
        let key_errors = errors.len();
        errors.extend(
            method.keys.iter().filter_map(|key| keys::check(method, key, methods, options)),
        );
        errors.extend(
            earlier.iter().find_map(|earlier| keys::check_sharing(earlier, method, options)),
        );
        // A key that is wrong reaches nothing, which would be a second error for one mistake.
        if errors.len() == key_errors {
            errors.extend(keys::check_reach(method, methods, &caches));
        }
        errors.extend(tags::check(method, methods));
        errors.extend(calls::check(method, methods, form));
        errors.extend(check_connection(method, options));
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

/// Nothing in a connection's type shows whether a transaction is open on it.
fn check_connection(method: &Method, options: &Options) -> Option<Error> {
    let is_told = method.in_transaction.is_some() || options.in_transaction.is_some();
    let connection = method.connection().filter(|_| method.is_read() && !is_told)?;
    let fault = format!(
        "`{connection}` may be inside a transaction, whose old snapshot must not be cached; say how to tell with `in_transaction = {connection}.is_in_transaction()`, or for all methods with `in_transaction = function` in `#[cocache]`; write `in_transaction = false` if every transaction runs in a `cocache_core::transaction` scope"
    );
    Some(Error::new(connection.span(), fault))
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
