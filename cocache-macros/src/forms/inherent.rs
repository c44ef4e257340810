//! An `impl` block without a trait. The wrapper has its methods under the same names.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Error, ForeignItemFn, ImplItem, ImplItemFn, ItemImpl, Result, Type};

use super::Form;
use crate::{
    attribute::Role,
    method::{Function, Method, is_cache},
    paths::replace_self,
    wrapper::Wrapper,
};

pub(super) fn form(mut item: ItemImpl) -> std::result::Result<Form, TokenStream> {
    let error = match (&item.trait_, &*item.self_ty) {
        (Some((_, path, _)), _) => {
            Error::new_spanned(path, "put `#[cocache]` on the trait itself, not on its `impl`")
        }
        (None, Type::Path(path)) => {
            let name = path.path.segments.last().map(|last| last.ident.clone());
            return Ok(Form::Impl(item, name.unwrap_or_else(|| format_ident!("Repository"))));
        }
        (None, other) => Error::new_spanned(other, "write the `impl` block of a struct"),
    };
    take_methods(&mut item);
    let error = error.into_compile_error();
    Err(quote!(#error #item))
}

/// Takes those that are annotated or take `&self`. A `join` or a `compose` exists only on the
/// wrapper, and leaves the block.
pub(super) fn take_methods(item: &mut ItemImpl) -> Vec<Result<Method>> {
    let (self_type, mut methods) = (&item.self_ty, Vec::new());
    let take = |function: Function<'_>| {
        let signature = syn::parse2(replace_self(&function.signature, self_type))?;
        Method::take_from(Function { signature, ..function })
    };
    item.items.retain_mut(|member| {
        let method = match member {
            ImplItem::Fn(ImplItemFn { attrs, vis, sig, block, .. }) => {
                let is_shared = sig.receiver().is_some_and(|receiver| {
                    receiver.reference.is_some() && receiver.mutability.is_none()
                });
                if !is_shared && !attrs.iter().any(is_cache) {
                    return true;
                }
                let (visibility, signature) = (Some(&*vis), sig.clone());
                take(Function { attributes: attrs, visibility, signature, body: Some(block) })
            }
            ImplItem::Verbatim(tokens) => match syn::parse2(tokens.clone()) {
                Ok(ForeignItemFn { mut attrs, vis, sig: signature, .. }) => {
                    let visibility = Some(&vis);
                    take(Function { attributes: &mut attrs, visibility, signature, body: None })
                }
                Err(_) => return true,
            },
            _ => return true,
        };
        let moves = match &method {
            Ok(method) => matches!(method.role, Role::Join(_) | Role::Compose),
            Err(_) => matches!(member, ImplItem::Verbatim(_)),
        };
        methods.push(method);
        !moves
    });
    methods
}

/// The wrapper's methods, for every form but a trait.
pub(super) fn implement(wrapper: &Wrapper<'_>) -> TokenStream {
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
