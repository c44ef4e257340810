//! The `#[cocache]` attribute. Use it through `cocache-core`, which re-exports and documents it.
//!
//! It only generates calls into that crate, and holds no caching logic.

mod attribute;
mod bodies;
mod keys;
mod loading;
mod method;
mod options;
mod rules;
mod tags;
mod wrapper;

use proc_macro::TokenStream;
use quote::quote;
use syn::{ItemTrait, TraitItem, parse_macro_input};

use crate::{method::Method, options::Options, wrapper::Wrapper};

/// The full guide is the page "The macro" of the manual.
#[proc_macro_attribute]
pub fn cocache(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut item = parse_macro_input!(item as ItemTrait);
    let mut errors = Vec::new();
    let mut methods = Vec::new();
    for member in &mut item.items {
        if let TraitItem::Fn(function) = member {
            match Method::take_from(function) {
                Ok(method) => methods.push(method),
                Err(error) => errors.push(error),
            }
        }
    }
    let options = syn::parse::<Options>(options).map_err(|error| errors.push(error));
    if errors.is_empty() {
        errors = rules::check(&item, &methods);
    }
    if let Ok(options) = &options {
        errors.extend(rules::check_background(options, &methods));
    }
    match options {
        Ok(options) if errors.is_empty() => Wrapper::new(&options, &item, &methods).expand().into(),
        // The trait is still emitted, so that the one mistake does not bring a hundred errors.
        _ => {
            let errors = errors.iter().map(syn::Error::to_compile_error);
            quote!(#(#errors)* #[allow(async_fn_in_trait)] #item).into()
        }
    }
}
