//! Writes the annotated item out again, with its wrapper.

mod send;
mod traits;

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Item, ItemMod};

use crate::{attribute::Role, forms::Form, method::Method, wrapper::Wrapper};

/// The item with its wrapper.
pub(crate) fn expand(form: &Form, wrapper: &Wrapper<'_>) -> TokenStream {
    let definition = wrapper.definition();
    let (item, methods) = match form {
        Form::Trait(item) => (traits::emit(item, wrapper), traits::implement(item, wrapper)),
        Form::Impl(item, _) => (item.to_token_stream(), implement(wrapper)),
        Form::Function(item) => (item.to_token_stream(), implement(wrapper)),
        Form::Module(item) => {
            let methods = implement(wrapper);
            return with_items(item, quote!(#definition #methods));
        }
    };
    quote!(#item #definition #methods)
}

/// The wrapper's methods, for every form but a trait.
fn implement(wrapper: &Wrapper<'_>) -> TokenStream {
    let method = |method: &Method| {
        let Method { cfgs, docs, visibility, .. } = method;
        let signature = syn::Signature { constness: None, ..method.signature.clone() };
        let body = wrapper.body(method).unwrap_or_else(|| match (&method.role, &method.body) {
            (Role::Join(calls), _) => wrapper.join(method, calls),
            (_, body) => {
                body.iter().flat_map(|body| &body.stmts).map(|step| quote!(#step)).collect()
            }
        });
        let signature =
            if matches!(method.role, Role::Compose) { &method.written } else { &signature };
        quote!(#(#cfgs)* #(#docs)* #visibility #signature { #body })
    };
    let (methods, lints) = (wrapper.methods.iter().map(method), Wrapper::copied_lints());
    let (name, (parameters, arguments, bounds)) =
        (&wrapper.name, wrapper.generics.split_for_impl());
    quote! {
        #lints
        #[allow(dead_code, private_interfaces, clippy::unused_self)]
        impl #parameters #name #arguments #bounds { #(#methods)* }
    }
}

/// The wrapper goes inside the module, where the names in the signatures are in scope.
fn with_items(module: &ItemMod, more: TokenStream) -> TokenStream {
    let mut module = module.clone();
    if let Some((_, items)) = &mut module.content {
        items.push(Item::Verbatim(more));
    }
    module.into_token_stream()
}
