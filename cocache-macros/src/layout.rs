//! What a cache announces of its keys: how many parts they have, and what those are called.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Expr, Member};

use crate::{
    caches::Cache,
    keys::{Use, name_of},
    method::Method,
    paths::replace_self,
    wrapper::Wrapper,
};

impl Wrapper<'_> {
    /// An expression for the `KeyLayout` of the keys by which `cache` is read.
    pub(crate) fn key_layout(&self, cache: &Cache) -> TokenStream {
        let support = &self.support;
        let reads = self.methods.iter().filter(|method| method.is_read());
        let reads =
            reads.filter(|read| Cache::of(&self.caches, &read.keys[0]).field == cache.field);
        let layouts = reads.map(|read| {
            let (cfgs, key, family) = (&read.cfgs, &read.keys[0], read.family());
            // A family that has a cache to itself is in that cache's name, and not in its keys.
            let parts = key.parts[cache.family.is_some().into()..].iter();
            let parts = key.tenant.iter().chain(parts);
            let mut parts: Vec<_> = parts.map(|part| self.part_layout(read, part)).collect();
            if key.tenant.is_some() && parts.len() == 1 {
                parts.push(quote!(#support::KeyLayout::default()));
            }
            let names =
                key.tenant.iter().chain(&key.parts[family.is_some().into()..]).map(part_name);
            let tuple = quote!(#support::KeyLayout::tuple(&[#(#names),*], [#(#parts),*]));
            let (layout, family) =
                (if parts.len() == 1 { &parts[0] } else { &tuple }, family.iter());
            quote!(#(#cfgs)* #layout #(.within(#family))*)
        });
        quote!({
            #[allow(unused_imports)]
            use #support::Peel as _;
            #support::KeyLayout::any_of([#(#layouts),*])
        })
    }

    /// Outside the method, only the types of its arguments and of a batch's items can be named.
    fn part_layout(&self, read: &Method, part: &Expr) -> TokenStream {
        let support = &self.support;
        let name = name_of(part).filter(|name| read.keys[0].use_of(name) == Use::Whole);
        let each = read.each().filter(|each| name.as_ref().is_some_and(|name| each.item == name));
        let argument = each.map(|each| each.collection.to_string()).or(name);
        let kind = argument.and_then(|name| read.argument(&name));
        let Some(kind) = kind.filter(|kind| !read.is_generic_in(kind)) else {
            return quote!(#support::KeyLayout::default());
        };
        let kind = replace_self(kind, &self.inner);
        let shape = if each.is_some() {
            let item = quote!(#support::imagine_item(#support::imagine::<#kind>().iter()));
            quote!(#support::Shape::returned_by(|| #support::Shape::of(&#item).peel()))
        } else {
            quote!(#support::Shape::<#kind>::NEW)
        };
        let layout = quote!(#shape.peel().peel().peel().layout());
        if matches!(part, Expr::Path(_)) { layout } else { quote!(#layout.names_only()) }
    }
}

/// `user` for `user`, `&user` and `user.0`. A field keeps its owner, as in `team.id`.
fn part_name(part: &Expr) -> String {
    let is_field = matches!(part, Expr::Field(field) if matches!(field.member, Member::Named(_)));
    name_of(part).filter(|_| !is_field).unwrap_or_else(|| part.to_token_stream().to_string())
}
