//! The bodies of the generated methods.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, GenericParam, Ident, Type, spanned::Spanned};

use crate::{
    attribute::{Each, JoinCalls, Role},
    keys::{Key, at},
    method::Method,
    rules,
    tags::TagExpr,
    wrapper::Wrapper,
};

/// A variable that the user's expressions cannot see.
fn hidden(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

/// What a load needs to go on without its caller.
struct Detached {
    errors: TokenStream,
    /// Statements that copy the inner value and the arguments.
    copies: TokenStream,
    /// Statements that clone those copies for one call.
    clones: TokenStream,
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
    /// `None` leaves the method to its default body.
    pub(crate) fn body(&self, method: &Method) -> Option<TokenStream> {
        let this = method.signature.receiver().map(|receiver| receiver.self_token);
        let cache = quote!(&#this.cache);
        match &method.role {
            Role::Get => Some(self.get(method, &cache)),
            Role::GetMany(each) => Some(self.get_many(method, each, &cache)),
            Role::Evict(_) | Role::Put => Some(self.write(method, &cache)),
            Role::Forward => {
                let (call, unsafety) =
                    (self.call(method, |name, _| quote!(#name)), method.signature.unsafety);
                let wait = method.signature.asyncness.map(|_| quote!(.await));
                Some(if unsafety.is_some() {
                    quote!(unsafe { #call #wait })
                } else {
                    quote!(#call #wait)
                })
            }
            Role::Join(_) | Role::Compose => None,
        }
    }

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

    fn get(&self, method: &Method, cache: &TokenStream) -> TokenStream {
        let (support, value, output) = (&self.support, &self.options.value, method.output());
        let (probed, found) = (hidden("probed"), hidden("found"));
        let (key, declared, ttl) = (
            self.key(method, &method.keys[0]),
            self.declared(method),
            method.loading.ttl_of(value),
        );
        let read = quote_spanned!(output.span()=> <#output as #support::Read<#value>>);
        let load = if let Some(Detached { errors, copies, clones }) = self.detached(method) {
            let call = self.call_on(method, Some(&hidden("inner")), lend);
            quote!({ #copies #read::load_detached(#cache, #found, #ttl, #errors, move || { #clones async move { #call.await } }).await })
        } else {
            let call = self.call(method, |name, _| quote!(#name));
            quote!(#read::load(#cache, #found, #ttl, || #call).await)
        };
        quote! {
            let #probed = #read::probe(#cache, #key, #declared);
            match #probed {
                ::core::result::Result::Ok(#found) => #found,
                ::core::result::Result::Err(#found) => #load,
            }
        }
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
            copies: quote!(let #inner = ::std::sync::Arc::clone(&#this.inner); #(#copies)*),
            clones: names
                .map(|name| quote!(let #name = ::core::clone::Clone::clone(&#name);))
                .collect(),
        })
    }

    fn get_many(
        &self,
        method: &Method,
        Each { item, collection }: &Each,
        cache: &TokenStream,
    ) -> TokenStream {
        let (support, output) = (&self.support, method.output());
        let (batch, some) = (hidden("batch"), hidden("some"));
        let (key, declared) = (self.key(method, &method.keys[0]), self.declared(method));
        // The inner method may be called again, for keys whose other loader gave up.
        let (detached, inner) = (self.detached(method), hidden("inner"));
        let call =
            self.call_on(method, detached.as_ref().map(|_| &inner), |name, kind| match kind {
                _ if name != collection && detached.is_some() => lend(name, kind),
                _ if name != collection => quote!(::core::clone::Clone::clone(#name)),
                Type::Reference(reference) if matches!(*reference.elem, Type::Slice(_)) => {
                    quote!(&#some)
                }
                Type::Reference(_) => quote!(&::core::iter::FromIterator::from_iter(#some)),
                _ => quote!(::core::iter::FromIterator::from_iter(#some)),
            });
        let others =
            method.arguments.iter().map(|(name, _)| name).filter(|name| *name != collection);
        let ttl = method.loading.ttl_of(&self.options.value);
        let (arguments, function, load) = match detached {
            Some(Detached { errors, copies, clones }) => (
                copies,
                quote!(read_detached),
                quote!(#errors, move |#some| { #clones async move { #call.await } }),
            ),
            None => (
                quote!(#(let #others = &#others;)*),
                quote!(read),
                quote!(|#some| async move { #call.await }),
            ),
        };
        let read =
            at(output.span(), &quote!(#support::Batch::#function), &quote!(#batch, #ttl, #load));
        quote! {
            let mut #batch = #support::Batch::new(#cache);
            for #item in #collection.iter() {
                #batch.add(#item, #key, #declared);
            }
            #arguments
            #read.await
        }
    }

    /// The tags of a read. A hit allocates nothing for them, unless they repeat or are long.
    fn declared(&self, method: &Method) -> TokenStream {
        let (support, value, list) = (&self.support, &self.options.value, hidden("tags"));
        if method.tags.is_empty() {
            return quote!(&#support::Declared::NOTHING);
        }
        let (after, before): (Vec<_>, Vec<_>) =
            method.tags.iter().partition(|tag| method.result_in_tag(tag).is_some());
        let collected = |tags: &[&TagExpr]| {
            let pushes = tags.iter().map(|tag| tag.push_onto(&list, support));
            quote!({ let mut #list = ::std::vec::Vec::new(); #(#pushes)* #list })
        };
        let singles: Option<Vec<_>> = before.iter().map(|tag| tag.single(support)).collect();
        let tags = singles.map_or_else(|| collected(&before), |tags| quote!([#(#tags),*]));
        let result = after.first().and_then(|tag| method.result_in_tag(tag));
        let of_value = result.map_or_else(
            || quote!(::core::option::Option::None),
            |result| {
                let tags = collected(&after);
                quote!(::core::option::Option::Some(|#result: &#value| #tags))
            },
        );
        quote!(&#support::Declared::<#value> { tags: &#tags, of_value: #of_value })
    }

    fn write(&self, method: &Method, cache: &TokenStream) -> TokenStream {
        let (support, output) = (&self.support, method.output());
        let (keys, write, returned, success) =
            (hidden("keys"), hidden("write"), hidden("returned"), hidden("success"));
        let add = |key: &Key| {
            let tokens = self.key(method, key);
            let add = quote!(#keys.add(#tokens););
            match method.each_of(key) {
                Some(Each { item, collection }) => quote!(for #item in #collection.iter() { #add }),
                None => add,
            }
        };
        let (after, before): (Vec<_>, Vec<_>) =
            method.keys.iter().partition(|key| method.result_in(key).is_some());
        let add_tag = |tag: &TagExpr| {
            let push = tag.push_onto(&keys, support);
            match method.each_of_tag(tag) {
                Some(Each { item, collection }) => {
                    quote!(for #item in #collection.iter() { #push })
                }
                None => push,
            }
        };
        let (tags_after, tags_before): (Vec<_>, Vec<_>) =
            method.tags.iter().partition(|tag| method.result_in_tag(tag).is_some());
        let call = self.call(method, |name, _| {
            let needed_after = after.iter().any(|key| {
                key.mention(&name.to_string()).is_some()
                    || method.each_of(key).is_some_and(|each| each.collection == *name)
            }) || tags_after.iter().any(|tag| {
                tag.mention(&name.to_string()).is_some()
                    || method.each_of_tag(tag).is_some_and(|each| each.collection == *name)
            });
            if needed_after { quote!(::core::clone::Clone::clone(&#name)) } else { quote!(#name) }
        });
        let result = after
            .first()
            .and_then(|key| method.result_in(key))
            .or_else(|| method.result_in_tag(tags_after.first()?))
            .map_or_else(|| quote!(_), ToTokens::into_token_stream);
        let before = before.into_iter().map(add).chain(tags_before.into_iter().map(add_tag));
        let after = after.iter().copied().map(add).chain(tags_after.iter().copied().map(add_tag));
        let rest = if matches!(method.role, Role::Put) {
            let value = &self.options.value;
            quote_spanned!(output.span()=> <#output as #support::Read<#value>>::put(#write, #returned).await)
        } else {
            quote! {
                let mut #keys = #support::Keys::new(#cache);
                let #success = {
                    use #support::AlwaysSucceeds as _;
                    #support::Returned(&#returned).success().map(|#result| { #(#after)* }).is_some()
                };
                #write.end(#success, #keys).await;
                #returned
            }
        };
        quote! {
            let mut #keys = #support::Keys::new(#cache);
            #(#before)*
            let #write = #keys.fence().await;
            let #returned = #call.await;
            #rest
        }
    }

    /// The call of the inner value's method.
    fn call(
        &self,
        method: &Method,
        argument: impl Fn(&Ident, &Type) -> TokenStream,
    ) -> TokenStream {
        self.call_on(method, None, argument)
    }

    /// The same, on the variable `copy` if there is one.
    fn call_on(
        &self,
        method: &Method,
        copy: Option<&Ident>,
        argument: impl Fn(&Ident, &Type) -> TokenStream,
    ) -> TokenStream {
        let (inner, trait_name, name) = (&self.inner, &self.item.ident, method.name());
        let receiver = method.signature.receiver().map(|receiver| {
            if let Some(copy) = copy {
                return quote!(&#copy);
            }
            let (this, borrow) = (
                receiver.self_token,
                receiver.reference.as_ref().map(|(and, _)| (and, receiver.mutability)),
            );
            borrow.map_or_else(
                || quote!(#this.inner),
                |(and, mutability)| quote!(#and #mutability #this.inner),
            )
        });
        let arguments = receiver
            .into_iter()
            .chain(method.arguments.iter().map(|(name, kind)| argument(name, kind)));
        let generics =
            method.signature.generics.params.iter().filter_map(|parameter| match parameter {
                GenericParam::Type(parameter) => Some(&parameter.ident),
                GenericParam::Const(parameter) => Some(&parameter.ident),
                GenericParam::Lifetime(_) => None,
            });
        quote!(<#inner as #trait_name>::#name::<#(#generics),*>(#(#arguments),*))
    }

    /// The key, behind a closure that is never called and makes the compiler compare its parts with
    /// those of the first read of the same entries.
    fn key(&self, method: &Method, key: &Key) -> TokenStream {
        let (support, borrowed) = (&self.support, key.borrowed(&self.support));
        let shape = |part: &Expr| {
            let whole = at(part.span(), &quote!(#support::Shape::of), &quote!(&#part));
            quote_spanned!(part.span()=> #whole.peel().peel().peel())
        };
        let has_families =
            self.methods.iter().flat_map(|method| &method.keys).any(|key| key.family().is_some());
        let check = match (rules::first_read(key, self.methods), key.parts.first()) {
            (Some((read, _)), Some(part))
                if std::ptr::eq(read, method) && has_families && key.family().is_none() =>
            {
                let check = at(part.span(), &quote!(#support::not_text), &shape(part));
                quote!(#check;)
            }
            (Some((read, other)), _)
                if !std::ptr::eq(read, method) && has_plain_arguments(read) =>
            {
                let own: Vec<_> = key
                    .parts
                    .iter()
                    .enumerate()
                    .map(|(position, part)| {
                        Ident::new(
                            &format!("part{position}"),
                            Span::mixed_site().located_at(part.span()),
                        )
                    })
                    .collect();
                let (shapes, cfgs) = (key.parts.iter().map(shape), &read.cfgs);
                let arguments = read
                    .arguments
                    .iter()
                    .map(|(name, kind)| quote!(let #name: #kind = #support::imagine();));
                let item = read.each().map(|Each { item, collection }| quote!(let #item = #support::imagine_item(#collection.iter());));
                let checks = own.iter().zip(&other.parts).map(|(own, part)| {
                    let theirs = shape(part);
                    let compare = at(own.span(), &quote!(#support::same), &quote!(#own));
                    quote!(let #own = (#own, #theirs); #compare)
                });
                quote!(#(let #own = #shapes;)* #(#cfgs)* { #(#arguments)* #item #(#checks;)* })
            }
            _ => return borrowed,
        };
        quote!((#support::never(|| { use #support::Peel as _; #check }), #borrowed).1)
    }
}

/// Whether its argument types can be named from another method.
fn has_plain_arguments(method: &Method) -> bool {
    let is_opaque = |kind: &Type| {
        kind.to_token_stream()
            .to_string()
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .any(|word| word == "impl")
    };
    method.signature.generics.params.is_empty()
        && !method.arguments.iter().any(|(_, kind)| is_opaque(kind))
}
