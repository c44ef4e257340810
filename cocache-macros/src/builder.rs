//! How a wrapper is built: by its cache's own builder, or by one that holds a builder for each cache.

use std::collections::BTreeSet;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{Generics, parse_quote, spanned::Spanned};

use crate::{
    attribute::Role,
    caches::Cache,
    forms::Form,
    method::Method,
    paths::{has_word, replace_self},
    wrapper::Wrapper,
};

impl Wrapper<'_> {
    pub(crate) fn builder(&self) -> TokenStream {
        let Self { core, name: wrapper, .. } = self;
        let generics = self.buildable();
        let (parameters, arguments, bounds) = generics.split_for_impl();
        let (name_argument, name) = match &self.options.name {
            Some(name) => (None, quote!(#name)),
            None => (
                Some(quote!(name: impl ::core::convert::Into<::std::string::String>,)),
                quote!(name),
            ),
        };
        let inner_argument = self.inner.as_ref().map(|inner| quote!(inner: #inner));
        let inner = if self.inner.is_some() { quote!(inner) } else { quote!(()) };

        let (returned, body, together) = if let [only @ Cache { value, .. }] = &self.caches[..] {
            let wrap = quote!(|cache| Self { inner: #inner.into(), cache, marker: ::core::marker::PhantomData });
            (
                quote!(#core::CacheBuilder<#core::RepoKey, #value, Self>),
                self.start(only, &wrap),
                None,
            )
        } else {
            let builder = format_ident!("{wrapper}Builder");
            let fields = self.caches.iter().map(|cache| &cache.field);
            let starts = self.caches.iter().map(|cache| self.start(cache, &quote!(|cache| cache)));
            let body = quote!(#builder { inner: #inner, #(#fields: #starts,)* marker: ::core::marker::PhantomData });
            (quote!(#builder #arguments), body, Some(self.builder_of_several(&generics)))
        };
        let accessors = self.accessors();
        quote! {
            #[allow(dead_code, private_interfaces, private_bounds, clippy::useless_conversion)]
            impl #parameters #wrapper #arguments #bounds {
                /// Starts to build one, with the options of `#[cocache]` as defaults.
                pub fn builder(#name_argument #inner_argument) -> #returned {
                    let name: ::std::string::String = #name.into();
                    #body
                }

                #accessors
            }

            #together
        }
    }

    fn buildable(&self) -> Generics {
        let mut generics = self.generics.clone();
        if let Form::Trait(item) = self.form {
            let (inner, implemented) = (Self::inner_parameter(), Self::trait_path(item));
            generics
                .make_where_clause()
                .predicates
                .push(parse_quote!(#inner: #implemented + 'static));
        }
        generics
    }

    /// The name of `cache`, where the variable `name` has the repository's.
    fn name_of(&self, cache: &Cache) -> TokenStream {
        let support = &self.support;
        let of_family = |family| quote!(#support::name_of(&name, #family));
        cache.family.as_ref().map_or_else(|| quote!(::core::clone::Clone::clone(&name)), of_family)
    }

    /// The builder of one cache, with the defaults.
    fn start(&self, cache: &Cache, wrap: &TokenStream) -> TokenStream {
        let (support, defaults, name) =
            (&self.support, &self.options.defaults, self.name_of(cache));
        let prefix = self.options.key_prefix.iter().map(|prefix| match &cache.family {
            Some(family) => format!("{}.{family}:", prefix.value().trim_end_matches(':')),
            None => prefix.value(),
        });
        let (methods, keys) = (self.needs(cache), self.key_layout(cache));
        quote!(#support::builder(#name, #methods, #keys, #wrap) #(.key_prefix(#prefix))* #(#defaults)*)
    }

    /// An expression for what the methods need of `cache`, which `build` checks against its settings.
    fn needs(&self, cache: &Cache) -> TokenStream {
        let support = &self.support;
        let is_here = |read: &&Method| Cache::of(&self.caches, &read.keys[0]).field == cache.field;
        let reads = self.methods.iter().filter(|method| method.is_read());
        let own_reads = reads.clone().filter(is_here);
        let is_detached = |read: &Method| read.loading.detached.is_some();
        let (detach, detach_here) =
            (reads.clone().any(is_detached), own_reads.clone().any(is_detached));
        let clear = self.methods.iter().any(|method| cache.is_cleared_by(method));
        let have_families =
            own_reads.clone().map(Method::family).collect::<BTreeSet<_>>().len() > 1;
        let tags = self.methods.iter().flat_map(|method| {
            let cfgs = &method.cfgs;
            method
                .tags
                .iter()
                .map(|tag| tag.description(support))
                .map(move |it| quote!(#(#cfgs)* #it))
        });
        let inner = self.inner.clone().unwrap_or_else(|| quote!(()));
        let source = if own_reads.clone().next().is_some() {
            // What sets two inner values apart is in their keys then.
            let state = if self.has_tenant_in_self() { quote!(()) } else { inner.clone() };
            quote!(::core::option::Option::Some(#support::SourceIdentity::new::<Self, #state>()))
        } else {
            quote!(::core::option::Option::None)
        };
        let is_shared =
            |read: &&Method| read.loading.detached.as_ref().is_some_and(|it| it == "shared");
        let unshared = own_reads.clone().find(|read| !is_shared(read)).map_or_else(
            || quote!(::core::option::Option::None),
            |read| {
                let name = read.name().to_string();
                quote!(::core::option::Option::Some(#name))
            },
        );
        let has_fresh_read = own_reads.clone().any(|read| read.loading.is_fresh);
        let writes = self.methods.iter().filter(|it| it.is_write() && self.fences_in(it, cache));
        let unrefusing = writes.filter(|_| self.options.fence_error.is_none()).map(|write| {
            let (cfgs, name) = (&write.cfgs, write.name().to_string());
            let output = replace_self(&write.output(), &inner);
            // A type that only the method can name cannot be checked here.
            let refusal = self.refusal(&output);
            let can_refuse = if write.is_generic_in(&output) { quote!(false) } else { quote!(#refusal.is_some()) };
            quote!(#(#cfgs)* let unrefusing_write = if #can_refuse { unrefusing_write } else { ::core::option::Option::Some(#name) };)
        });
        let untold =
            own_reads.filter(|read| matches!(read.role, Role::Get) && read.not_found.is_none());
        let unclear = untold.map(|read| {
            let (cfgs, name, value) = (&read.cfgs, read.name().to_string(), &cache.value);
            let output = replace_self(&read.output(), &inner);
            let is_clear = if read.is_generic_in(&output) {
                has_word(&output, "Option").into_token_stream()
            } else {
                quote_spanned!(output.span()=> <#output as #support::Read<#value>>::can_say_not_found())
            };
            quote!(#(#cfgs)* let unclear_read = if #is_clear { unclear_read } else { ::core::option::Option::Some(#name) };)
        });
        let has_tenants = self.options.tenant.is_some();
        quote!({
            let unclear_read = ::core::option::Option::None;
            #(#unclear)*
            let unrefusing_write = ::core::option::Option::None;
            #(#unrefusing)*
            #support::Methods {
                tags: const { &[#(#tags),*] },
                detach: #detach,
                detach_here: #detach_here,
                clear: #clear,
                have_families: #have_families,
                unclear_read,
                unshared_read: #unshared,
                has_tenants: #has_tenants,
                has_fresh_read: #has_fresh_read,
                unrefusing_write,
                source: #source,
            }
        })
    }

    fn builder_of_several(&self, generics: &Generics) -> TokenStream {
        let Self { core, support, name: wrapper, .. } = self;
        let (vis, builder, marker) =
            (self.form.visibility(), format_ident!("{wrapper}Builder"), self.marker_type());
        let (parameters, arguments, bounds) = generics.split_for_impl();
        let inner = self.inner.clone().unwrap_or_else(|| quote!(()));
        let fields: Vec<_> = self.caches.iter().map(|cache| &cache.field).collect();
        let values: Vec<_> = self.caches.iter().map(|cache| &cache.value).collect();
        let types: Vec<_> = values
            .iter()
            .map(|value| quote!(#core::CacheBuilder<#core::RepoKey, #value>))
            .collect();
        let names = self.caches.iter().map(|cache| self.name_of(cache));
        let doc = format!("Builds the caches of a [`{wrapper}`] together.");
        let arms = quote! {
            (#(::core::result::Result::Ok(#fields)),*) => {
                ::core::result::Result::Ok(#wrapper { inner: self.inner.into(), #(#fields,)* marker: self.marker })
            }
            (#(#fields),*) => ::core::result::Result::Err(#support::first_error([#(#support::abandon(#fields)),*])),
        };
        quote! {
            #[doc = #doc]
            #[must_use = "call `build`"]
            #[allow(private_bounds)]
            #vis struct #builder #generics #bounds {
                inner: #inner,
                #(#fields: #types,)*
                marker: #marker,
            }

            #[allow(dead_code, private_interfaces, private_bounds, clippy::useless_conversion, clippy::trait_duplication_in_bounds)]
            impl #parameters #builder #arguments #bounds {
                /// Sets the shared tier and the bus of every cache.
                pub fn backend(self, backend: &(impl #(#core::Backend<#values> +)* ?::core::marker::Sized)) -> Self {
                    Self { #(#fields: self.#fields.backend(backend),)* ..self }
                }

                /// Lets the entries of every cache have tags.
                pub fn tags(self, tags: &#core::Tags) -> Self {
                    Self { #(#fields: self.#fields.tags(tags),)* ..self }
                }

                /// Lists every cache in `registry`.
                pub fn registry(self, registry: &#core::CacheRegistry) -> Self {
                    Self { #(#fields: self.#fields.registry(registry),)* ..self }
                }

                /// Says that every cache is meant to share its entries with another of its name.
                pub fn another_instance(self) -> Self {
                    Self { #(#fields: self.#fields.another_instance(),)* ..self }
                }

                /// Renames the repository. A family's cache is named `{name}.{family}`.
                pub fn name(self, name: impl ::core::convert::Into<::std::string::String>) -> Self {
                    let name: ::std::string::String = name.into();
                    Self { #(#fields: self.#fields.name(#names),)* ..self }
                }

                #(
                    /// Changes any setting of this one cache.
                    pub fn #fields(self, configure: impl ::core::ops::FnOnce(#types) -> #types) -> Self {
                        Self { #fields: configure(self.#fields), ..self }
                    }
                )*

                /// Builds every cache as one of `caches`, with their backend, tags, settings and limits.
                ///
                /// # Errors
                ///
                /// As for `build`.
                pub async fn build_in<CoCacheBackend: #core::Deployment>(self, caches: &#core::Caches<CoCacheBackend>) -> ::core::result::Result<#wrapper #arguments, #core::Error>
                where
                    #(#core::Caches<CoCacheBackend>: #core::Backend<#values>, for<'cocache> #values: ::core::cmp::PartialEq,)*
                {
                    match #support::join!(#(self.#fields.build_in(caches)),*) { #arms }
                }

                /// Builds every cache.
                ///
                /// # Errors
                ///
                /// That of the first cache which cannot be built. The others are then closed.
                pub async fn build(self) -> ::core::result::Result<#wrapper #arguments, #core::Error> {
                    match #support::join!(#(self.#fields.build()),*) { #arms }
                }
            }

            #[automatically_derived]
            impl #parameters ::core::fmt::Debug for #builder #arguments #bounds {
                fn fmt(&self, f: &mut ::core::fmt::Formatter<'_>) -> ::core::fmt::Result {
                    f.debug_struct(::core::stringify!(#builder)).finish_non_exhaustive()
                }
            }

            #[allow(dead_code, private_bounds)]
            impl #parameters #wrapper #arguments #bounds {
                /// Closes every cache, side by side.
                ///
                /// # Errors
                ///
                /// Lists the evictions that could not be delivered.
                pub async fn close(&self) -> ::core::result::Result<(), #core::CloseError> {
                    #support::close_all(::std::vec![#(::std::boxed::Box::pin(self.#fields.close())),*]).await
                }
            }
        }
    }
}
