//! The body of a write: fence in every cache that it changes, call, and end the fences.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Ident, spanned::Spanned};

use crate::{
    attribute::{Each, Role},
    caches::Cache,
    keys::Key,
    method::Method,
    paths::hidden,
    tags::TagExpr,
    wrapper::Wrapper,
};

/// What a write changes in one cache.
struct Change<'a> {
    cache: &'a Cache,
    keys: Vec<&'a Key>,
    tags: &'a [TagExpr],
    /// The variables for its keys, and for its fence.
    list: Ident,
    fence: Ident,
}

/// Whether a key or tag is known before the call, or only from its result.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Before,
    After,
}

impl Known {
    fn of(result: Option<&Ident>) -> Self {
        if result.is_some() { Self::After } else { Self::Before }
    }
}

impl Wrapper<'_> {
    pub(super) fn write(&self, method: &Method) -> TokenStream {
        let (support, changes) = (&self.support, self.changes(method));
        let (commit, returned) = (hidden("commit"), hidden("returned"));
        let when = if method.in_transaction.is_some() {
            let (cache, name) = (method.borrow(changes[0].cache), method.name().to_string());
            quote!(#support::Commit::in_transaction(#cache, #name))
        } else {
            quote!(#support::Commit::Seen)
        };
        let lists = self.new_lists(method, &changes);
        let before = changes.iter().map(|change| self.fill_list(method, change, Known::Before));
        let fences = changes.iter().map(|change| &change.fence);
        let fence = self
            .side_by_side(changes.iter().map(|Change { list, .. }| quote!(#list.fence(#commit))));
        let call = self.call(method, |name, _| {
            if is_needed_after(method, name) {
                quote!(::core::clone::Clone::clone(&#name))
            } else {
                quote!(#name)
            }
        });
        let end = self.end(method, &changes, &returned);
        quote! {
            let #commit = #when;
            #lists
            #(#before)*
            let (#(#fences,)*) = #fence;
            let #returned = #call.await;
            #end
        }
    }

    /// There is at least one. The first is that of the first key, and carries the tags.
    fn changes<'a>(&'a self, method: &'a Method) -> Vec<Change<'a>> {
        let cache_of = |key| Cache::of(&self.caches, key);
        let cleared = self.caches.iter().filter(|cache| cache.is_cleared_by(method));
        let own =
            method.keys.is_empty().then_some(&self.caches[0]).filter(|_| method.clears.is_empty());
        let mut changes: Vec<Change<'_>> = Vec::new();
        for cache in method.keys.iter().map(cache_of).chain(cleared).chain(own) {
            if changes.iter().all(|change| change.cache.field != cache.field) {
                changes.push(Change {
                    cache,
                    keys: method
                        .keys
                        .iter()
                        .filter(|key| cache_of(key).field == cache.field)
                        .collect(),
                    tags: if changes.is_empty() { &method.tags } else { &[] },
                    list: hidden(&format!("keys{}", changes.len())),
                    fence: hidden(&format!("fence{}", changes.len())),
                });
            }
        }
        changes
    }

    fn new_lists(&self, method: &Method, changes: &[Change<'_>]) -> TokenStream {
        let support = &self.support;
        let new = |Change { cache, list, .. }: &Change<'_>| {
            let cache = method.borrow(cache);
            quote!(let mut #list = #support::Keys::new(#cache);)
        };
        changes.iter().map(new).collect()
    }

    /// Statements that add what is `known` by then to the change's list.
    fn fill_list(&self, method: &Method, change: &Change<'_>, known: Known) -> TokenStream {
        let list = &change.list;
        let repeat = |each: Option<&Each>, step: TokenStream| match each {
            Some(Each { item, collection }) => quote!(for #item in #collection.iter() { #step }),
            None => step,
        };
        let keys =
            change.keys.iter().filter(|key| Known::of(method.result_in(key).as_ref()) == known);
        let keys = keys.map(|key| {
            let tokens = self.key(method, key);
            repeat(method.each_of(key), quote!(#list.add(#tokens);))
        });
        let tags =
            change.tags.iter().filter(|tag| Known::of(method.result_in_tag(tag).as_ref()) == known);
        let tags =
            tags.map(|tag| repeat(method.each_of_tag(tag), tag.push_onto(list, &self.support)));
        let clears = known == Known::Before && change.cache.is_cleared_by(method);
        keys.chain(tags).chain(clears.then(|| quote!(#list.clear();))).collect()
    }

    /// Ends the fences, and gives what the method `returned`.
    fn end(&self, method: &Method, changes: &[Change<'_>], returned: &Ident) -> TokenStream {
        let (support, output, success) = (&self.support, method.output(), hidden("success"));
        // `put` stores in the cache of its first key, and evicts in the others.
        let (storing, evicting) = changes.split_at(matches!(method.role, Role::Put).into());
        let put = storing.iter().map(|Change { cache: Cache { value, .. }, fence, .. }| {
            quote_spanned!(output.span()=> <#output as #support::Read<#value>>::put(#fence, #returned))
        });
        let ends =
            evicting.iter().map(|Change { list, fence, .. }| quote!(#fence.end(#success, #list)));
        let ends = self.side_by_side(put.chain(ends));

        let in_keys = method.keys.iter().find_map(|key| method.result_in(key));
        let result =
            in_keys.or_else(|| method.tags.iter().find_map(|tag| method.result_in_tag(tag)));
        let result = result.map_or_else(|| quote!(_), ToTokens::into_token_stream);
        let lists = self.new_lists(method, evicting);
        let after = evicting.iter().map(|change| self.fill_list(method, change, Known::After));
        let answer = if storing.is_empty() { quote!(#ends; #returned) } else { quote!(#ends.0) };
        quote! {
            #lists
            let #success = {
                use #support::AlwaysSucceeds as _;
                #support::Returned(&#returned).success().map(|#result| { #(#after)* }).is_some()
            };
            #answer
        }
    }

    /// Awaits the futures, and gives a tuple of their outputs.
    fn side_by_side(&self, futures: impl Iterator<Item = TokenStream>) -> TokenStream {
        let support = &self.support;
        match &futures.collect::<Vec<_>>()[..] {
            [only] => quote!((#only.await,)),
            several => quote!(#support::join!(#(#several),*)),
        }
    }
}

/// Whether a key or a tag from the result uses the argument too, so that the call gets a clone.
fn is_needed_after(method: &Method, argument: &Ident) -> bool {
    let (name, is_collection) = (argument.to_string(), |each: &Each| each.collection == *argument);
    let mut keys = method.keys.iter().filter(|key| method.result_in(key).is_some());
    let mut tags = method.tags.iter().filter(|tag| method.result_in_tag(tag).is_some());
    keys.any(|key| key.mention(&name).is_some() || method.each_of(key).is_some_and(is_collection))
        || tags.any(|tag| {
            tag.mention(&name).is_some() || method.each_of_tag(tag).is_some_and(is_collection)
        })
}
