//! The `#[cocache]` attribute and the `CacheKey` derive. Use them through `cocache-core`, which
//! re-exports and documents them.
//!
//! They only generate calls into that crate, and hold no caching logic.

mod attribute;
mod bodies;
mod builder;
mod caches;
mod derive;
mod emit;
mod forms;
mod keys;
mod layout;
mod loading;
mod method;
mod options;
mod paths;
mod rules;
mod tags;
mod wrapper;

use proc_macro::TokenStream;
use quote::quote;
use syn::{DeriveInput, Error, Item, parse_macro_input};

use crate::{forms::Form, options::Options, wrapper::Wrapper};

/// The full guide is the page "The macro" of the manual.
#[proc_macro_attribute]
pub fn cocache(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut form = match Form::new(parse_macro_input!(item as Item)) {
        Ok(form) => form,
        Err(item_with_error) => return item_with_error.into(),
    };
    let (mut methods, mut errors) = (Vec::new(), Vec::new());
    let options = syn::parse::<Options>(options);
    let tenant = options.as_ref().ok().and_then(|options| options.tenant.as_ref());
    for method in form.take_methods() {
        match method.and_then(|method| method.complete(tenant)) {
            Ok(method) => methods.push(method),
            Err(error) => errors.push(error),
        }
    }
    let options = options.map_err(|error| errors.push(error));
    if let Ok(options) = &options {
        if errors.is_empty() {
            rules::order_like_reads(&mut methods, options);
            errors = rules::check(&form, options, &methods);
        }
        errors.extend(rules::check_options(&form, options, &methods));
    }
    match options {
        Ok(options) if errors.is_empty() => {
            emit::expand(&form, &Wrapper::new(&options, &form, &methods)).into()
        }
        // The item is still emitted, so that the one mistake does not bring a hundred errors.
        _ => {
            let (errors, item) = (errors.iter().map(Error::to_compile_error), form.unwrapped());
            quote!(#(#errors)* #item).into()
        }
    }
}

/// See the trait of the same name.
#[proc_macro_derive(CacheKey)]
pub fn cache_key(item: TokenStream) -> TokenStream {
    let item = parse_macro_input!(item as DeriveInput);
    derive::cache_key(&item).unwrap_or_else(Error::into_compile_error).into()
}
