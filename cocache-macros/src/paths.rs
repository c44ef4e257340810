//! How generated code names things.

use proc_macro_crate::FoundCrate;
use proc_macro2::{Group, Span, TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote};
use syn::{GenericParam, Generics, Ident};

/// cocache-core, by the name that the user's manifest gives it.
pub(crate) fn core_crate() -> TokenStream {
    let name = match proc_macro_crate::crate_name("cocache-core") {
        Ok(FoundCrate::Name(name)) => format_ident!("{name}"),
        _ => format_ident!("cocache_core"),
    };
    quote!(::#name)
}

/// A variable that the user's expressions cannot see.
pub(crate) fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// Whether `word` occurs anywhere in `tokens`.
pub(crate) fn has_word(tokens: &impl ToTokens, word: &str) -> bool {
    tokens.to_token_stream().into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => has_word(&group.stream(), word),
        _ => false,
    })
}

/// Whether `tokens` use one of the types, constants or lifetimes that `generics` declares.
pub(crate) fn uses_parameter(tokens: &impl ToTokens, generics: &Generics) -> bool {
    let mut names = generics.params.iter().map(|parameter| match parameter {
        GenericParam::Type(it) => &it.ident,
        GenericParam::Const(it) => &it.ident,
        GenericParam::Lifetime(it) => &it.lifetime.ident,
    });
    names.any(|name| has_word(tokens, &name.to_string()))
}

/// For tokens that move to the wrapper, where `Self` is another type.
pub(crate) fn replace_self(tokens: &impl ToTokens, with: &impl ToTokens) -> TokenStream {
    replace_word(tokens, "Self", with)
}

pub(crate) fn replace_word(
    tokens: &impl ToTokens,
    word: &str,
    with: &impl ToTokens,
) -> TokenStream {
    let replace = |token| match token {
        TokenTree::Ident(ident) if ident == word => with.to_token_stream(),
        TokenTree::Group(group) => {
            let mut replaced =
                Group::new(group.delimiter(), replace_word(&group.stream(), word, with));
            replaced.set_span(group.span());
            replaced.into_token_stream()
        }
        other => other.into(),
    };
    tokens.to_token_stream().into_iter().map(replace).collect()
}
