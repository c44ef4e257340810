//! The wrapper's type: the inner value and the caches.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{Generics, Ident, ItemTrait, Type, parse_quote};

use crate::{
    caches::Cache,
    forms::Form,
    method::Method,
    options::Options,
    paths::{core_crate, has_word, replace_self},
    rules,
};

pub(crate) struct Wrapper<'a> {
    pub(crate) options: &'a Options,
    pub(crate) form: &'a Form,
    pub(crate) methods: &'a [Method],
    pub(crate) caches: Vec<Cache>,
    pub(crate) name: Ident,
    /// For a trait, the inner value's type comes before the user's parameters.
    pub(crate) generics: Generics,
    /// The inner value's type. Free functions have none.
    pub(crate) inner: Option<TokenStream>,
    pub(crate) core: TokenStream,
    pub(crate) support: TokenStream,
}

impl<'a> Wrapper<'a> {
    pub(crate) fn new(options: &'a Options, form: &'a Form, methods: &'a [Method]) -> Self {
        let inner = match form {
            Form::Trait(_) => Some(Self::inner_parameter().into_token_stream()),
            Form::Impl(item, _) => Some(item.self_ty.to_token_stream()),
            Form::Function(_) | Form::Module(_) => None,
        };
        let mut caches = Cache::all(&options.value, methods);
        let names_self = caches.iter().any(|cache| has_word(&cache.value, "Self"));
        for cache in caches.iter_mut().filter(|_| names_self) {
            cache.value = Type::Verbatim(replace_self(&cache.value, &inner));
        }
        let (generics, core) = (generics(form, &caches, names_self), core_crate());
        let (name, support) = (form.wrapper_name(), quote!(#core::__support));
        Self { options, form, methods, caches, name, generics, inner, core, support }
    }

    pub(crate) fn inner_parameter() -> Ident {
        format_ident!("CoCacheInner")
    }

    pub(crate) fn trait_path(ItemTrait { ident, generics, .. }: &ItemTrait) -> TokenStream {
        let arguments = generics.split_for_impl().1;
        quote!(#ident #arguments)
    }

    pub(crate) fn has_tenant_in_self(&self) -> bool {
        has_word(&self.options.tenant, "self")
    }

    /// These lints are about the user's own tokens, which are copied to where they do not apply.
    pub(crate) fn copied_lints() -> TokenStream {
        quote!(#[allow(deprecated, unused_variables, clippy::needless_borrow, clippy::used_underscore_binding, clippy::vec_init_then_push)])
    }

    pub(crate) fn cache_type(&self, Cache { value, .. }: &Cache) -> TokenStream {
        let core = &self.core;
        quote!(#core::CoherentCache<#core::RepoKey, #value>)
    }

    /// The type of a field that uses the user's type parameters, which the others may not.
    pub(crate) fn marker_type(&self) -> TokenStream {
        let generics = self.form.generics();
        let parameters = generics.type_params().map(|parameter| &parameter.ident);
        quote!(::core::marker::PhantomData<(#(fn(&#parameters),)*)>)
    }

    /// Everything but the user's methods.
    pub(crate) fn definition(&self) -> TokenStream {
        let Self { name, generics, .. } = self;
        let (vis, marker, builder) = (self.form.visibility(), self.marker_type(), self.builder());
        let doc = format!("Serves `{}` through a cache.", self.form.name());
        let fields: Vec<_> = self.caches.iter().map(|cache| &cache.field).collect();
        let types = self.caches.iter().map(|cache| self.cache_type(cache));
        // Clones share the inner value, unless a method needs it to itself.
        let held = match &self.inner {
            Some(inner) if rules::shares_inner(self.methods) => quote!(::std::sync::Arc<#inner>),
            inner => inner.clone().unwrap_or_else(|| quote!(())),
        };
        let mut clonable = generics.clone();
        clonable.make_where_clause().predicates.push(parse_quote!(#held: ::core::clone::Clone));
        let ((parameters, arguments, bounds), clonable) =
            (generics.split_for_impl(), clonable.where_clause);
        quote! {
            #[doc = #doc]
            #[allow(private_bounds)]
            #vis struct #name #generics #bounds {
                inner: #held,
                #(#fields: #types,)*
                marker: #marker,
            }

            #[automatically_derived]
            impl #parameters ::core::clone::Clone for #name #arguments #clonable {
                fn clone(&self) -> Self {
                    Self {
                        inner: ::core::clone::Clone::clone(&self.inner),
                        #(#fields: ::core::clone::Clone::clone(&self.#fields),)*
                        marker: self.marker,
                    }
                }
            }

            #[automatically_derived]
            impl #parameters ::core::fmt::Debug for #name #arguments #bounds {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(::core::stringify!(#name))
                        #(.field(::core::stringify!(#fields), &self.#fields))*
                        .finish_non_exhaustive()
                }
            }

            #builder
        }
    }

    /// The accessors of the caches and of the inner value.
    pub(crate) fn accessors(&self) -> TokenStream {
        let caches = self.caches.iter().map(|cache| {
            let (field, kind) = (&cache.field, self.cache_type(cache));
            let doc = cache.family.as_ref().map_or_else(
                || "The cache, for evictions, statistics and closing.".to_owned(),
                |family| {
                    format!("The cache of the family {family:?}, whose keys leave that word out.")
                },
            );
            quote!(#[doc = #doc] pub fn #field(&self) -> &#kind { &self.#field })
        });
        let (inner, fields) = (self.inner.iter(), self.caches.iter().map(|cache| &cache.field));
        let for_tenant = self.inner.as_ref().filter(|_| self.has_tenant_in_self()).map(|inner| {
            quote! {
                /// The same caches in front of another tenant's `inner` value. It is cheap enough for each request.
                #[must_use]
                pub fn for_tenant(&self, inner: #inner) -> Self {
                    Self { inner: inner.into(), #(#fields: ::core::clone::Clone::clone(&self.#fields),)* marker: self.marker }
                }
            }
        });
        quote! {
            #(#caches)*
            #for_tenant
            #(
                /// The implementation behind the cache. Writes through it are not seen.
                pub fn inner(&self) -> &#inner { &self.inner }
            )*
        }
    }
}

/// The user's generics, with what a cache demands of any type that it holds or sends.
fn generics(form: &Form, caches: &[Cache], value_names_self: bool) -> Generics {
    let mut generics = form.generics();
    let is_generic = value_names_self || !generics.params.is_empty();
    let parameters = generics.type_params().map(|parameter| parameter.ident.to_token_stream());
    let values = caches.iter().filter(|_| is_generic).map(|cache| cache.value.to_token_stream());
    let shared: Vec<_> = parameters.chain(values).collect();

    let clause = generics.make_where_clause();
    let own = std::mem::take(&mut clause.predicates).into_iter();
    clause.predicates = own.filter(|predicate| !has_word(predicate, "Self")).collect();
    for kind in shared {
        clause
            .predicates
            .push(parse_quote!(#kind: ::core::marker::Send + ::core::marker::Sync + 'static));
    }
    if let Form::Trait(item) = form {
        let (inner, implemented) = (Wrapper::inner_parameter(), Wrapper::trait_path(item));
        if value_names_self {
            clause.predicates.push(parse_quote!(#inner: #implemented));
        }
        generics.params.insert(0, parse_quote!(#inner));
    }
    generics
}
