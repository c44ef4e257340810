//! Tag expressions: `tag = ("seller", id)`, and `tag = ("product", p.id) for p in result`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, Ident, LitStr, Result, Token,
    parse::{Parse, ParseStream},
    spanned::Spanned,
};

use crate::keys::{Key, find_variable};

pub(crate) struct TagExpr {
    pub(crate) kind: LitStr,
    /// What follows the kind.
    pub(crate) value: Key,
    /// The item and the collection after `for`.
    repeat: Option<(Ident, Expr)>,
}

impl Parse for TagExpr {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut value = Key::written(input.parse()?);
        let Some(kind) = value.family_literal().cloned() else {
            let hint = "a tag is a kind in quotes and a value: `tag = (\"seller\", id)`";
            return Err(Error::new_spanned(&value.origin, hint));
        };
        value.parts.remove(0);
        let mut repeat = None;
        if input.parse::<Option<Token![for]>>()?.is_some() {
            let (item, _, collection) =
                (input.parse()?, input.parse::<Token![in]>()?, input.parse()?);
            repeat = Some((item, collection));
        }
        Ok(Self { kind, value, repeat })
    }
}

impl TagExpr {
    /// The use of the variable `name` in it, if there is one.
    pub(crate) fn mention(&self, name: &str) -> Option<Ident> {
        let Some((item, collection)) = &self.repeat else { return self.value.mention(name) };
        find_variable(collection.to_token_stream(), name)
            .or_else(|| self.value.mention(name).filter(|_| item != name))
    }

    /// An expression for the tag, unless it repeats.
    pub(crate) fn single(&self, support: &TokenStream) -> Option<TokenStream> {
        self.repeat.is_none().then(|| self.new_tag(support))
    }

    /// A statement that pushes each of its tags onto `list`.
    pub(crate) fn push_onto(&self, list: &Ident, support: &TokenStream) -> TokenStream {
        let tag = self.new_tag(support);
        let push = quote!(#list.push(#tag););
        let Some((item, collection)) = &self.repeat else { return push };
        let items = quote_spanned!(collection.span()=> #collection.iter());
        quote!(for #item in #items { #push })
    }

    fn new_tag(&self, support: &TokenStream) -> TokenStream {
        let (kind, value) = (&self.kind, self.value.borrowed(0, support));
        quote!(#support::Tag::new(#kind, #value))
    }
}
