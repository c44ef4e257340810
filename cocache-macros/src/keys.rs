//! Key expressions.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ExprLit, Ident, Lit, LitStr, spanned::Spanned};

pub(crate) struct Key {
    pub(crate) parts: Vec<Expr>,
    /// Whether the user wrote it, rather than leaving it to the arguments.
    pub(crate) explicit: bool,
    /// What an error about the whole key points at.
    pub(crate) origin: TokenStream,
}

impl Key {
    pub(crate) fn written(expr: Expr) -> Self {
        let origin = expr.to_token_stream();
        let parts = match expr {
            Expr::Tuple(tuple) => tuple.elems.into_iter().collect(),
            Expr::Paren(inner) => vec![*inner.expr],
            other => vec![other],
        };
        Self { parts, explicit: true, origin }
    }

    pub(crate) fn of_arguments<'a>(names: impl Iterator<Item = &'a Ident>, word: &Ident) -> Self {
        Self {
            parts: names.map(|name| syn::parse_quote!(#name)).collect(),
            explicit: false,
            origin: word.to_token_stream(),
        }
    }

    /// A string literal in first place, which sets one family of keys apart from the others.
    pub(crate) fn family_literal(&self) -> Option<&LitStr> {
        match self.parts.first()? {
            Expr::Lit(ExprLit { lit: Lit::Str(family), .. }) => Some(family),
            _ => None,
        }
    }

    pub(crate) fn family(&self) -> Option<String> {
        self.family_literal().map(LitStr::value)
    }

    /// The use of the variable `name` in it, if there is one.
    pub(crate) fn mention(&self, name: &str) -> Option<Ident> {
        self.parts.iter().find_map(|part| find_variable(part.to_token_stream(), name))
    }

    pub(crate) fn text(&self) -> String {
        let parts: Vec<_> =
            self.parts.iter().map(|part| part.to_token_stream().to_string()).collect();
        if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(", ")) }
    }

    /// An expression that borrows the parts, from the position `first` on.
    pub(crate) fn borrowed(&self, first: usize, support: &TokenStream) -> TokenStream {
        let parts: Vec<_> = self.parts[first..]
            .iter()
            .map(|part| {
                at(part.span(), &quote!(#support::part), &quote_spanned!(part.span()=> &#part))
            })
            .collect();
        if let [only] = &parts[..] { quote!(&#only) } else { quote!(&(#(#parts),*)) }
    }
}

/// The call `function(arguments)`, whose errors point at `span`.
pub(crate) fn at(span: Span, function: &TokenStream, arguments: &TokenStream) -> TokenStream {
    let function = function.clone().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    quote_spanned!(span=> #(#function)*(#arguments))
}

pub(crate) fn find_variable(tokens: TokenStream, name: &str) -> Option<Ident> {
    let mut after_dot = false;
    tokens.into_iter().find_map(|token| {
        let is_field = std::mem::replace(
            &mut after_dot,
            matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.'),
        );
        match token {
            TokenTree::Ident(ident) if ident == name && !is_field => Some(ident),
            TokenTree::Group(group) => find_variable(group.stream(), name),
            _ => None,
        }
    })
}
