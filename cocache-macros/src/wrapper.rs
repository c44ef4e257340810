//! The trait as it is emitted, and the wrapper that implements it.

use proc_macro_crate::FoundCrate;
use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Ident, ItemTrait, TraitItem, TraitItemFn, TypeParamBound, parse_quote};

use crate::{attribute::Role, method::Method, options::Options, rules};

pub(crate) struct Wrapper<'a> {
    pub(crate) options: &'a Options,
    pub(crate) item: &'a ItemTrait,
    pub(crate) methods: &'a [Method],
    /// cocache-core, by the name that the user's manifest gives it.
    core: TokenStream,
    pub(crate) support: TokenStream,
    /// The wrapper's type parameter.
    pub(crate) inner: Ident,
}

impl<'a> Wrapper<'a> {
    pub(crate) fn new(options: &'a Options, item: &'a ItemTrait, methods: &'a [Method]) -> Self {
        let name = match proc_macro_crate::crate_name("cocache-core") {
            Ok(FoundCrate::Name(name)) => format_ident!("{name}"),
            _ => format_ident!("cocache_core"),
        };
        Self {
            options,
            item,
            methods,
            core: quote!(::#name),
            support: quote!(::#name::__support),
            inner: format_ident!("CoCacheInner"),
        }
    }

    pub(crate) fn expand(&self) -> TokenStream {
        let Self { core, support, inner, .. } = self;
        let Options { name, value, defaults, .. } = self.options;
        let ItemTrait { vis, ident: trait_name, unsafety, supertraits, .. } = self.item;
        let (emitted, members, async_trait) =
            (self.emitted_trait(), self.members(), rules::async_trait(self.item));
        let wrapper = format_ident!("Cached{trait_name}");
        let doc = format!(
            "A [`{trait_name}`] that serves another one through the cache {:?}.",
            name.value()
        );
        let cache = quote!(#core::CoherentCache<#core::RepoKey, #value>);
        let has_tags = self.methods.iter().any(|method| !method.tags.is_empty());
        let detaches = self.methods.iter().any(|method| method.loading.detached.is_some());
        let outlives = detaches.then(|| quote!(+ 'static));
        // Clones share the inner value, unless a method needs it to itself.
        let held =
            if rules::shares_inner(self.methods) { quote!(::std::sync::Arc<T>) } else { quote!(T) };
        quote! {
            #emitted

            #[doc = #doc]
            #vis struct #wrapper<T> {
                inner: #held,
                cache: #cache,
            }

            #[automatically_derived]
            impl<T> ::core::clone::Clone for #wrapper<T> where #held: ::core::clone::Clone {
                fn clone(&self) -> Self {
                    Self { inner: ::core::clone::Clone::clone(&self.inner), cache: ::core::clone::Clone::clone(&self.cache) }
                }
            }

            #[allow(dead_code, clippy::useless_conversion)]
            impl<#inner: #trait_name + 'static> #wrapper<#inner> {
                /// Starts to build one around `inner`, with the trait's options as defaults.
                pub fn builder(inner: #inner) -> #core::CacheBuilder<#core::RepoKey, #value, Self> {
                    #support::builder(#name, #has_tags, #detaches, |cache| Self { inner: inner.into(), cache }) #(#defaults)*
                }

                /// The cache, for evictions, transactions, statistics and closing.
                pub fn cache(&self) -> &#cache {
                    &self.cache
                }

                /// The implementation behind the cache. Writes through it are not seen.
                pub fn inner(&self) -> &#inner {
                    &self.inner
                }
            }

            #[automatically_derived]
            impl<T> ::core::fmt::Debug for #wrapper<T> {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(::core::stringify!(#wrapper)).field("cache", &self.cache).finish_non_exhaustive()
                }
            }

            #async_trait
            #[automatically_derived]
            // These lints are about the user's own tokens, which are copied to where they do not apply.
            #[allow(deprecated, unused_variables, clippy::needless_borrow, clippy::used_underscore_binding, clippy::vec_init_then_push)]
            #unsafety impl<#inner: #trait_name #outlives> #trait_name for #wrapper<#inner> where Self: #supertraits {
                #(#members)*
            }
        }
    }

    fn emitted_trait(&self) -> ItemTrait {
        let mut item = self.item.clone();
        for marker in [format_ident!("Send"), format_ident!("Sync")] {
            let is_marker = |bound: &TypeParamBound| matches!(bound, TypeParamBound::Trait(bound) if bound.path.segments.last().is_some_and(|last| last.ident == marker));
            if !item.supertraits.iter().any(is_marker) {
                item.supertraits.push(parse_quote!(::core::marker::#marker));
            }
        }
        let functions = item.items.iter_mut().filter_map(|member| {
            if let TraitItem::Fn(function) = member { Some(function) } else { None }
        });
        for (function, method) in functions.zip(self.methods) {
            if let Role::Join(calls) = &method.role {
                let body = self.join(method, calls);
                (function.default, function.semi_token) = (Some(parse_quote!({ #body })), None);
            }
            if rules::async_trait(self.item).is_none() {
                promise_send(function, method);
            }
        }
        item
    }

    fn members(&self) -> Vec<TokenStream> {
        let (inner, trait_name) = (&self.inner, &self.item.ident);
        let cfgs = |attributes: &[syn::Attribute]| {
            let cfgs = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
            quote!(#(#cfgs)*)
        };
        let others = self.item.items.iter().filter_map(|member| match member {
            TraitItem::Const(syn::TraitItemConst { attrs, ident, ty, .. }) => {
                let cfgs = cfgs(attrs);
                Some(quote!(#cfgs const #ident: #ty = <#inner as #trait_name>::#ident;))
            }
            TraitItem::Type(syn::TraitItemType { attrs, ident, generics, .. }) => {
                let (cfgs, (parameters, arguments, bounds)) = (cfgs(attrs), generics.split_for_impl());
                Some(quote!(#cfgs type #ident #parameters = <#inner as #trait_name>::#ident #arguments #bounds;))
            }
            _ => None,
        });
        let methods = self.methods.iter().filter_map(|method| {
            let (Method { cfgs, signature, .. }, body) = (method, self.body(method)?);
            Some(quote!(#(#cfgs)* #signature { #body }))
        });
        others.chain(methods).collect()
    }
}

/// Rewrites an `async fn` to return a `Send` future. Implementors still write `async fn`.
fn promise_send(function: &mut TraitItemFn, method: &Method) {
    if function.sig.asyncness.take().is_none() {
        return;
    }
    let output = method.output();
    function.sig.output =
        parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    if let Some(body) = &mut function.default {
        *body = parse_quote!({ async move #body });
        function.attrs.push(parse_quote!(#[allow(clippy::manual_async_fn)]));
    }
}
