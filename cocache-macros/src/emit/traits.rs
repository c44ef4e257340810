//! A trait. The wrapper implements it over any other implementation.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    ItemTrait, Token, TraitItem, TraitItemConst, TraitItemType, TypeParamBound, parse_quote,
    punctuated::Punctuated,
};

use super::send::promise_send;
use crate::{
    attribute::Role,
    forms::traits::{async_trait, functions},
    method::Method,
    wrapper::Wrapper,
};

/// The trait, with the bounds that a cache needs and the bodies of its joins.
pub(super) fn emit(item: &ItemTrait, wrapper: &Wrapper<'_>) -> TokenStream {
    let mut item = item.clone();
    require(&mut item.supertraits, "Send");
    require(&mut item.supertraits, "Sync");
    for member in &mut item.items {
        if let TraitItem::Type(kind) = member
            && wrapper.methods.iter().any(|method| holds_across_await(method, kind))
        {
            kind.colon_token.get_or_insert_default();
            require(&mut kind.bounds, "Send");
        }
    }
    for (function, method) in functions(&mut item).zip(wrapper.methods) {
        if let Role::Join(calls) = &method.role {
            let body = wrapper.join(method, calls);
            (function.default, function.semi_token) = (Some(parse_quote!({ #body })), None);
        }
    }
    if async_trait(&item).is_none() {
        promise_send(&mut item);
    }
    item.into_token_stream()
}

fn require(bounds: &mut Punctuated<TypeParamBound, Token![+]>, marker: &str) {
    let is_marker = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == marker));
    if !bounds.iter().any(is_marker) {
        let marker = format_ident!("{marker}");
        bounds.push(parse_quote!(::core::marker::#marker));
    }
}

/// Whether the method returns `Result<_, Self::Kind>`, and keeps it while it waits for the cache.
fn holds_across_await(method: &Method, kind: &TraitItemType) -> bool {
    let output = method.output().to_token_stream().to_string().replace(' ', "");
    let waits = method.is_read() || method.is_write() || matches!(method.role, Role::Join(_));
    waits && output.ends_with(&format!(",Self::{}>", kind.ident))
}

pub(super) fn implement(item: &ItemTrait, wrapper: &Wrapper<'_>) -> TokenStream {
    let ItemTrait { unsafety, supertraits, .. } = item;
    let (inner, implemented) = (Wrapper::inner_parameter(), Wrapper::trait_path(item));
    let mut generics = wrapper.generics.clone();
    let outlives = wrapper.methods.iter().any(|method| method.loading.detached.is_some());
    let outlives = outlives.then(|| quote!(+ 'static));
    let predicates = &mut generics.make_where_clause().predicates;
    predicates.push(parse_quote!(#inner: #implemented #outlives));
    predicates.push(parse_quote!(Self: #supertraits));
    let (name, (parameters, arguments, bounds)) = (&wrapper.name, generics.split_for_impl());

    let others =
        item.items.iter().filter_map(|member| forward(member, &quote!(<#inner as #implemented>)));
    let methods = wrapper.methods.iter().filter_map(|method| {
        let (Method { cfgs, signature, .. }, body) = (method, wrapper.body(method)?);
        Some(quote!(#(#cfgs)* #signature { #body }))
    });
    let (async_trait, lints) = (async_trait(item), Wrapper::copied_lints());
    quote! {
        #async_trait
        #[automatically_derived]
        #lints
        #unsafety impl #parameters #implemented for #name #arguments #bounds {
            #(#others)*
            #(#methods)*
        }
    }
}

/// A constant or a type is that of the `inner` value.
fn forward(member: &TraitItem, inner: &TokenStream) -> Option<TokenStream> {
    let (attributes, item) = match member {
        TraitItem::Const(TraitItemConst { attrs, ident, ty, .. }) => {
            (attrs, quote!(const #ident: #ty = #inner::#ident;))
        }
        TraitItem::Type(TraitItemType { attrs, ident, generics, .. }) => {
            let (parameters, arguments, bounds) = generics.split_for_impl();
            (attrs, quote!(type #ident #parameters = #inner::#ident #arguments #bounds;))
        }
        _ => return None,
    };
    let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    Some(quote!(#(#cfgs)* #item))
}
