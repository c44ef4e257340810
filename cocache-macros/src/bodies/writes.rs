//! The body of a write: fence in every cache that it changes, call, and end the fences.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Ident, LitStr, parse_quote, spanned::Spanned};

use crate::{
    attribute::{Each, Role},
    caches::Cache,
    keys::{Key, borrowed, pattern_for},
    method::{ERROR, Method},
    paths::{has_word, hidden},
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

/// Before the call or after it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Before,
    After,
}

/// When a key or a tag can be worked out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    Before,
    /// It uses the result.
    After,
    /// It uses a `&mut` argument, so the call may change it, as an insert sets an id.
    Both,
}

impl Known {
    fn of_key(method: &Method, key: &Key) -> Self {
        let uses = |name: &Ident| uses(name, |name| key.mention(name), method.each_of(key));
        Self::of(method.result_in(key).is_some(), method.lent_mutably().any(uses))
    }

    fn of_tag(method: &Method, tag: &TagExpr) -> Self {
        let uses = |name: &Ident| uses(name, |name| tag.mention(name), method.each_of_tag(tag));
        Self::of(method.result_in_tag(tag).is_some(), method.lent_mutably().any(uses))
    }

    fn of(uses_result: bool, may_change: bool) -> Self {
        match (uses_result, may_change) {
            (true, _) => Self::After,
            (false, true) => Self::Both,
            (false, false) => Self::Before,
        }
    }

    fn at(self, stage: Stage) -> bool {
        self != if stage == Stage::Before { Self::After } else { Self::Before }
    }
}

impl Wrapper<'_> {
    pub(super) fn write(&self, method: &Method) -> TokenStream {
        let (support, changes) = (&self.support, self.changes(method));
        let (on_success, returned) = (hidden("on_success"), hidden("returned"));
        let (cache, name) = (method.borrow(changes[0].cache), method.name().to_string());
        let handle = self.handle(method).unwrap_or_else(|| quote!(#support::Handle::Autocommit));
        let lists = self.new_lists(method, &changes);
        let before = changes.iter().map(|change| self.fill_list(method, change, Stage::Before));
        let expected = changes.iter().map(|change| self.expect_unnamed(method, change));
        let fences: Vec<_> = changes.iter().map(|change| &change.fence).collect();
        let (refuse, error) = (hidden("refuse"), hidden("error"));
        let fence = |Change { list, .. }: &Change<'_>| quote!(#list.fence());
        let (fence, refusal) =
            (self.side_by_side(changes.iter().map(fence)), self.refusal(&method.output()));
        let call = self.call(method, |name, _| {
            if is_needed_after(method, name) {
                quote!(::core::clone::Clone::clone(&#name))
            } else {
                quote!(#name)
            }
        });
        let saving = fences[0];
        let call =
            if matches!(method.role, Role::Put) { quote!(#saving.around(#call)) } else { call };
        let end = self.end(method, &changes, &returned, &on_success);
        quote! {
            let #on_success = #support::OnSuccess::new(#handle, #cache, #name);
            #lists
            #(#before)*
            #(#expected)*
            let #refuse = #refusal;
            let (#(#fences,)*) = #fence;
            if let ::core::option::Option::Some((#refuse, #error)) = #refuse.zip(::core::option::Option::None #(.or(#fences.failure()))*) {
                #(#fences.abandon().await;)*
                return #refuse(#error);
            }
            let #returned = #call.await;
            #end
        }
    }

    /// An expression for the function that makes a write's `output` from the error of a required fence, if
    /// there can be one.
    pub(crate) fn refusal(&self, output: &impl ToTokens) -> TokenStream {
        let (support, error) = (&self.support, hidden("error"));
        if let Some(convert) = &self.options.fence_error {
            let refuse = quote_spanned!(convert.span()=> |#error| ::core::result::Result::Err(#support::fence_error(#convert, #error)));
            return quote!(#support::Refuse::Some(#refuse));
        }
        // Such a type cannot be named.
        if has_word(output, "impl") {
            return quote!(#support::Refuse::None);
        }
        quote!({
            use #support::CannotRefuse as _;
            #support::Returns::<#output>(::core::marker::PhantomData).refusal()
        })
    }

    /// Whether the write `method` puts up a fence in `cache`.
    pub(crate) fn fences_in(&self, method: &Method, cache: &Cache) -> bool {
        self.changes(method).iter().any(|change| change.cache.field == cache.field)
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

    /// Statements that add what is known at `stage` to the change's list.
    fn fill_list(&self, method: &Method, change: &Change<'_>, stage: Stage) -> TokenStream {
        let list = &change.list;
        let repeat = |each: Option<&Each>, step: TokenStream| match each {
            Some(Each { item, collection }) => quote!(for #item in #collection.iter() { #step }),
            None => step,
        };
        let keys = change.keys.iter().filter(|key| Known::of_key(method, key).at(stage));
        let keys = keys.map(|key| {
            // A `put` stores under its first key only. Another may be one that the row has just left.
            let saves =
                matches!(method.role, Role::Put) && std::ptr::eq(*key, &raw const method.keys[0]);
            let add =
                if saves && stage == Stage::Before { quote!(save_under) } else { quote!(add) };
            let tokens = self.key(method, key);
            repeat(method.each_of(key), quote!(#list.#add(#tokens);))
        });
        let tags = change.tags.iter().filter(|tag| Known::of_tag(method, tag).at(stage));
        let tags = tags.map(|tag| {
            repeat(
                method.each_of_tag(tag),
                tag.push_onto(list, method.tenant.as_ref(), &self.support),
            )
        });
        let clears = stage == Stage::Before && change.cache.is_cleared_by(method);
        let all = self.start_of_keys(method, None);
        keys.chain(tags).chain(clears.then(|| quote!(#list.clear(#all);))).collect()
    }

    /// Statements that say where the keys and tags lie that only a successful call can name.
    fn expect_unnamed(&self, method: &Method, change: &Change<'_>) -> TokenStream {
        let list = &change.list;
        let keys = change.keys.iter().filter(|key| Known::of_key(method, key).at(Stage::After));
        let keys = keys.map(|key| {
            // A family that has a cache to itself is not in its keys.
            let family = key.family_literal().filter(|_| change.cache.family.is_none());
            let start = self.start_of_keys(method, family);
            quote!(#list.expect_key(#start);)
        });
        let tags = change.tags.iter().filter(|tag| Known::of_tag(method, tag).at(Stage::After));
        let starts = tags.map(|tag| tag.start(method.tenant.as_ref(), &self.support));
        keys.chain(starts.map(|start| quote!(#list.expect_tag(#start);))).collect()
    }

    /// A key whose text is what all keys of the method's tenant begin with, or those of one `family`.
    fn start_of_keys(&self, method: &Method, family: Option<&LitStr>) -> TokenStream {
        let family = family.map(|family| parse_quote!(#family));
        let parts: Vec<_> = family.into_iter().chain([parse_quote!(())]).collect();
        borrowed(method.tenant.as_ref(), &parts, &self.support)
    }

    /// Ends the fences, and gives what the method `returned`.
    fn end(
        &self,
        method: &Method,
        changes: &[Change<'_>],
        returned: &Ident,
        on_success: &Ident,
    ) -> TokenStream {
        let (support, output, outcome) = (&self.support, method.output(), hidden("outcome"));
        // `put` stores in the cache of its first key, and evicts in the others.
        let (storing, evicting) = changes.split_at(matches!(method.role, Role::Put).into());
        let put = storing.iter().map(|Change { cache: Cache { value, .. }, list, fence, .. }| {
            quote_spanned!(output.span()=> <#output as #support::Read<#value>>::put(#fence, #outcome, #list, #returned))
        });
        let end = |Change { list, fence, .. }: &Change<'_>| quote!(#fence.end(#outcome, #list));
        // What no fence has kept out goes first, or a page could be made from it once its own fence ends.
        let (first, last): (Vec<_>, Vec<_>) =
            evicting.iter().partition(|change| changes.len() > 1 && is_unfenced(method, change));
        let last: Vec<_> = put.chain(last.into_iter().map(end)).collect();
        let statement = |ends: Vec<_>| {
            (!ends.is_empty()).then(|| {
                let ends = self.side_by_side(ends.into_iter());
                quote!(#ends;)
            })
        };
        let first = statement(first.into_iter().map(end).collect());

        let in_keys = method.keys.iter().find_map(|key| method.result_in(key));
        let result =
            in_keys.or_else(|| method.tags.iter().find_map(|tag| method.result_in_tag(tag)));
        let result = result.map_or_else(|| quote!(_), ToTokens::into_token_stream);
        let rolled_back = method.rolled_back.iter().map(|condition| {
            let error = pattern_for(ERROR, condition);
            quote!(::core::result::Result::Err(#error) if #condition => #support::Outcome::RolledBack,)
        });
        let lists = self.new_lists(method, changes);
        let after = changes.iter().map(|change| self.fill_list(method, change, Stage::After));
        let answer = if storing.is_empty() {
            let last = statement(last);
            quote!(#last #returned)
        } else {
            let last = self.side_by_side(last.into_iter());
            quote!(#last.0)
        };
        quote! {
            #lists
            let #outcome = {
                use #support::AlwaysSucceeds as _;
                match #support::Returned(&#returned).result() {
                    ::core::result::Result::Ok(#result) => {
                        #(#after)*
                        #support::Outcome::Succeeded(#on_success)
                    }
                    #(#rolled_back)*
                    ::core::result::Result::Err(_) => #support::Outcome::Failed,
                }
            };
            #first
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

/// Whether a change reaches entries that its fences do not: by a clear, or a key known only afterwards.
fn is_unfenced(method: &Method, change: &Change<'_>) -> bool {
    change.cache.is_cleared_by(method)
        || change.keys.iter().any(|key| Known::of_key(method, key).at(Stage::After))
        || change.tags.iter().any(|tag| Known::of_tag(method, tag).at(Stage::After))
}

/// Whether a key or a tag uses `argument`: by its `mention`, or as the collection of its loop.
fn uses(argument: &Ident, mention: impl Fn(&str) -> Option<Ident>, each: Option<&Each>) -> bool {
    mention(&argument.to_string()).is_some()
        || each.is_some_and(|each| each.collection == *argument)
}

/// Whether a key or a tag needs the argument after the call, so that the call gets a clone. A `&mut`
/// is lent anew instead.
fn is_needed_after(method: &Method, argument: &Ident) -> bool {
    let mut keys = method.keys.iter().filter(|key| Known::of_key(method, key).at(Stage::After));
    let mut tags = method.tags.iter().filter(|tag| Known::of_tag(method, tag).at(Stage::After));
    let is_used = keys.any(|key| uses(argument, |name| key.mention(name), method.each_of(key)))
        || tags.any(|tag| uses(argument, |name| tag.mention(name), method.each_of_tag(tag)));
    is_used && method.lent_mutably().all(|name| name != argument)
}
