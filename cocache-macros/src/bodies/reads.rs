//! The bodies of reads and joins.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Expr, Ident, Type, spanned::Spanned};

use crate::{
    attribute::{Each, JoinCalls},
    caches::Cache,
    keys::{RESULT, at, pattern_for},
    method::{ERROR, Method},
    paths::hidden,
    tags::TagExpr,
    wrapper::Wrapper,
};

/// What a load needs to go on without its caller.
struct Detached {
    errors: TokenStream,
    /// Statements that copy the inner value and the arguments.
    copies: TokenStream,
    /// Statements that clone those copies for one call.
    clones: TokenStream,
}

/// How a batch method gets its arguments other than the ids.
#[derive(Clone, Copy)]
enum Passing {
    /// From the copies of a detached load.
    Lent,
    /// As they are, so the method can be called only once.
    Moved,
    /// Anew for each call: there is a second one for keys whose other loader gave up.
    Cloned,
}

/// A transaction or an executor cannot be cloned.
fn uses_up_an_argument(method: &Method) -> bool {
    method.arguments.iter().any(|(name, kind)| match kind {
        Type::Reference(reference) => reference.mutability.is_some(),
        _ => method.leaves_out(name),
    })
}

/// Passes the copy of an argument as the method takes it.
fn lend(name: &Ident, kind: &Type) -> TokenStream {
    if matches!(kind, Type::Reference(_)) {
        quote!(::core::borrow::Borrow::borrow(&#name))
    } else {
        quote!(#name)
    }
}

impl Wrapper<'_> {
    pub(crate) fn join(
        &self,
        method: &Method,
        JoinCalls { name, first, second }: &JoinCalls,
    ) -> TokenStream {
        let (support, output) = (&self.support, method.output());
        let (started, found) = (hidden("started"), hidden("found"));
        let joined = quote_spanned!(output.span()=> <#output as #support::Joined>);
        let read =
            |function: TokenStream, call: &Expr| at(call.span(), &function, &quote!(#call.await));
        let (first, second) =
            (read(quote!(#joined::first), first), read(quote!(#joined::second), second));
        quote! {
            let #started = #first;
            let #name = match #started {
                ::core::ops::ControlFlow::Continue(#found) => #found,
                ::core::ops::ControlFlow::Break(#found) => return #found,
            };
            let #found = #second;
            #joined::pair(#name, #found)
        }
    }

    pub(super) fn get(&self, method: &Method) -> TokenStream {
        let own = Cache::of(&self.caches, &method.keys[0]);
        let (support, value, output, cache) =
            (&self.support, &own.value, method.output(), method.borrow(own));
        let (probed, found) = (hidden("probed"), hidden("found"));
        let (key, declared, ttl) = (
            self.key(method, &method.keys[0]),
            self.declared(method, value),
            method.loading.ttl_of(value),
        );
        let read = quote_spanned!(output.span()=> <#output as #support::Read<#value>>);
        let not_found = self.not_found(method);
        let load = if let Some(Detached { errors, copies, clones }) = self.detached(method) {
            let call = self.call_on(method, Some(&hidden("inner")), lend);
            quote!({ #copies #read::load_detached(#cache, #found, #ttl, #not_found, #errors, move || { #clones async move { #call.await } }).await })
        } else {
            let call = self.call(method, |name, _| quote!(#name));
            quote!(#read::load(#cache, #found, #ttl, #not_found, || #call).await)
        };
        let read = quote! {
            let #probed = #read::probe(#cache, #key, #declared);
            match #probed {
                ::core::result::Result::Ok(#found) => #found,
                ::core::result::Result::Err(#found) => #load,
            }
        };
        self.unless_in_transaction(method, &read)
    }

    /// A closure that tells whether an error of the read means that there is no such value.
    fn not_found(&self, method: &Method) -> TokenStream {
        let (support, error) = (&self.support, hidden("error"));
        let Some(condition) = &method.not_found else {
            return quote!(|#error| { use #support::OtherFault as _; #support::Fault(#error).is_not_found() });
        };
        let error = pattern_for(ERROR, condition);
        quote!(|#error| #condition)
    }

    /// `read`, in a fresh scope if it is declared so. Or a plain call if the method is given a transaction outside a scope.
    fn unless_in_transaction(&self, method: &Method, read: &TokenStream) -> TokenStream {
        let support = &self.support;
        let read = if method.loading.is_fresh {
            quote!(#support::declared_fresh(async { #read }).await)
        } else {
            read.clone()
        };
        let Some(handle) = self.handle(method) else { return read };
        let call = self.call(method, |name, _| quote!(#name));
        let (cache, name) =
            (method.borrow(Cache::of(&self.caches, &method.keys[0])), method.name().to_string());
        quote!(if #handle.keeps_uncached(#cache, #name) { #support::boxed(#call).await } else { #read })
    }

    /// `None` for a read that borrows from its caller.
    fn detached(&self, method: &Method) -> Option<Detached> {
        let (support, word, inner) =
            (&self.support, method.loading.detached.as_ref()?, hidden("inner"));
        let this = method.signature.receiver().map(|receiver| receiver.self_token);
        let errors = if word == "shared" {
            at(method.output().span(), &quote!(#support::Errors::shared), &quote!())
        } else {
            quote!(#support::Errors::Kept)
        };
        let kept = method
            .arguments
            .iter()
            .filter(|(name, _)| method.each().is_none_or(|each| each.collection != *name));
        let names = kept.clone().map(|(name, _)| name).chain([&inner]);
        let copies = kept.map(|(name, kind)| {
            let copy = if matches!(kind, Type::Reference(_)) {
                at(kind.span(), &quote!(#support::own), &quote!(#name))
            } else {
                at(kind.span(), &quote!(#support::keep), &quote_spanned!(name.span()=> &#name))
            };
            quote!(let #name = #copy;)
        });
        Some(Detached {
            errors,
            copies: quote!(let #inner = ::core::clone::Clone::clone(&#this.inner); #(#copies)*),
            clones: names
                .map(|name| quote!(let #name = ::core::clone::Clone::clone(&#name);))
                .collect(),
        })
    }

    pub(super) fn get_many(
        &self,
        method: &Method,
        each @ Each { item, collection }: &Each,
    ) -> TokenStream {
        let own = Cache::of(&self.caches, &method.keys[0]);
        let (support, value, output, cache) =
            (&self.support, &own.value, method.output(), method.borrow(own));
        let (batch, some) = (hidden("batch"), hidden("some"));
        let (key, declared) = (self.key(method, &method.keys[0]), self.declared(method, value));
        let (detached, ttl) = (self.detached(method), method.loading.ttl_of(value));
        let passing = match &detached {
            Some(_) => Passing::Lent,
            None if uses_up_an_argument(method) => Passing::Moved,
            None => Passing::Cloned,
        };
        let rows = quote_spanned!(output.span()=> <#output as #support::ReadRows<#value>>);
        let call = self.batch_call(method, each, passing, &some);
        let call = method.by.as_ref().map_or_else(|| quote!(#call.await), |by| {
            let (result, parts) = (by.mention(RESULT), &by.parts);
            quote!(#rows::with_ids(#call.await, |#result: &#value| (#(::core::clone::Clone::clone(&#parts)),*)))
        });

        let others =
            method.arguments.iter().map(|(name, _)| name).filter(|name| *name != collection);
        let (arguments, function, load) = match (detached, passing) {
            (Some(Detached { errors, copies, clones }), _) => (
                copies,
                quote!(read_detached),
                quote!(#errors, move |#some| { #clones async move { #call } }),
            ),
            (None, Passing::Moved) => {
                (quote!(), quote!(read_once), quote!(move |#some| async move { #call }))
            }
            (None, _) => (
                quote!(#(let #others = &#others;)*),
                quote!(read),
                quote!(|#some| async move { #call }),
            ),
        };
        let read = at(
            output.span(),
            &quote!(#support::BatchRead::#function),
            &quote!(#batch, #ttl, #load),
        );
        let answer = if method.by.is_some() {
            quote!(#rows::without_ids(#read.await))
        } else {
            quote!(#read.await)
        };
        let read = quote! {
            let mut #batch = #support::BatchRead::new(#cache);
            for #item in #collection.iter() {
                #batch.add(#item, #key, #declared);
            }
            #arguments
            #answer
        };
        self.unless_in_transaction(method, &read)
    }

    /// The call of the inner batch method for the ids in the variable `some`.
    fn batch_call(
        &self,
        method: &Method,
        each: &Each,
        passing: Passing,
        some: &Ident,
    ) -> TokenStream {
        let copy = matches!(passing, Passing::Lent).then(|| hidden("inner"));
        self.call_on(method, copy.as_ref(), |name, kind| match (kind, passing) {
            (_, Passing::Lent) if *name != each.collection => lend(name, kind),
            (_, Passing::Moved) if *name != each.collection => quote!(#name),
            _ if *name != each.collection => quote!(::core::clone::Clone::clone(#name)),
            (Type::Reference(reference), _) if matches!(*reference.elem, Type::Slice(_)) => {
                quote!(&#some)
            }
            (Type::Reference(_), _) => quote!(&::core::iter::FromIterator::from_iter(#some)),
            _ => quote!(::core::iter::FromIterator::from_iter(#some)),
        })
    }

    /// The tags of a read. A hit allocates nothing for them, unless they repeat or are long.
    fn declared(&self, method: &Method, value: &Type) -> TokenStream {
        let (support, list) = (&self.support, hidden("tags"));
        if method.tags.is_empty() {
            return quote!(&#support::Declared::NOTHING);
        }
        let (after, before): (Vec<_>, Vec<_>) =
            method.tags.iter().partition(|tag| method.result_in_tag(tag).is_some());
        let (tenant, key) = (method.tenant.as_ref(), hidden("key"));
        let collected = |tags: &[&TagExpr], tenant| {
            let pushes = tags.iter().map(|tag| tag.push_onto(&list, tenant, support));
            quote!({ let mut #list = ::std::vec::Vec::new(); #(#pushes)* #list })
        };
        let singles: Option<Vec<_>> =
            before.iter().map(|tag| tag.single(tenant, support)).collect();
        let tags = singles.map_or_else(|| collected(&before, tenant), |tags| quote!([#(#tags),*]));
        // The function for the others captures nothing, so it finds the tenant in the key.
        let in_key: Expr = syn::parse_quote!(#support::FirstPart(#key));
        let result = after.first().and_then(|tag| method.result_in_tag(tag));
        let of_value = result.map_or_else(
            || quote!(::core::option::Option::None),
            |result| {
                let tags = collected(&after, tenant.and(Some(&in_key)));
                quote!(::core::option::Option::Some(|#result: &#value, #key: &str| #tags))
            },
        );
        quote!(&#support::Declared::<#value> { tags: &#tags, of_value: #of_value })
    }
}
