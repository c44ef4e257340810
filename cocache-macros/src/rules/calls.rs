//! A method's body runs on the inner value, so a write that it calls there passes the cache by.

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, Ident};

use crate::{attribute::Role, forms::Form, method::Method};

/// On the wrapper, such a body would pass over an override. Only the user knows which is right.
pub(super) fn check(method: &Method, methods: &[Method], form: &Form) -> Option<Error> {
    let is_cached = method.is_read() || method.is_write();
    let clears_all = method.clears.iter().any(Option::is_none);
    let body = method.body.as_ref().filter(|_| !method.annotated || (is_cached && !clears_all))?;
    let mut writes =
        methods.iter().filter(|other| other.is_write() || matches!(other.role, Role::Compose));
    let call = writes.find_map(|write| find_call(body.to_token_stream(), write.name(), form))?;
    let (name, own) = (method.name(), "`#[cache(evict, key = ...)]` of its own");
    let fault = match (is_cached, method.is_function) {
        (true, true) => format!(
            "this call would not reach the cache, so `{call}` would evict nothing; move its body to a function without `#[cache]`, call that from both, and give `{name}` the keys of both"
        ),
        (true, false) => format!(
            "this call would not reach the cache, so `{call}` would evict nothing; put `#[cache(compose)]` on `{name}` to run its body on the wrapper, and move any statement of its own to a write that it calls"
        ),
        (false, true) => format!(
            "this call would not reach the cache; move the body of `{call}` to a function without `#[cache]`, call that from both, and give `{name}` a {own}"
        ),
        (false, false) => format!(
            "forwarded to the inner value, this call would not reach the cache; put `#[cache(compose)]` on `{name}` to run its body on the wrapper"
        ),
    };
    Some(Error::new(call.span(), fault))
}

/// Finds `self.name`, `Self::name` or `Type::name`, or the bare name of a free function.
fn find_call(tokens: TokenStream, name: &Ident, form: &Form) -> Option<Ident> {
    let is_free = matches!(form, Form::Module(_) | Form::Function(_));
    let is_own =
        |word: &Ident| word == "self" || word == "Self" || (!is_free && word == form.name());
    // What stands before the next token: a path or a receiver of our own, or none.
    let (mut after_own, mut is_bare) = (false, true);
    let tokens: Vec<_> = tokens.into_iter().collect();
    // A bare name may be a variable's, unless arguments or a turbofish follow.
    let is_called = |at: usize| match tokens.get(at + 1) {
        Some(TokenTree::Group(group)) => group.delimiter() == Delimiter::Parenthesis,
        Some(TokenTree::Punct(punct)) => {
            punct.as_char() == ':' && punct.spacing() == Spacing::Joint
        }
        _ => false,
    };
    tokens.iter().cloned().enumerate().find_map(|(at, token)| match token {
        TokenTree::Ident(ident)
            if ident == *name && (after_own || (is_free && is_bare && is_called(at))) =>
        {
            Some(ident)
        }
        TokenTree::Punct(punct) if matches!(punct.as_char(), '.' | ':') => {
            is_bare = false;
            None
        }
        other => {
            (after_own, is_bare) = (matches!(&other, TokenTree::Ident(word) if is_own(word)), true);
            let TokenTree::Group(group) = other else { return None };
            find_call(group.stream(), name, form)
        }
    })
}
