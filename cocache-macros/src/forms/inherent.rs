//! An `impl` block without a trait. The wrapper has its methods under the same names.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Error, ForeignItemFn, Ident, ImplItem, ImplItemFn, ItemImpl, Result, Type};

use crate::{
    attribute::Role,
    method::{Function, Method, is_cache},
    paths::replace_self,
};

/// The block with the name of its type, or the block behind an error.
pub(super) fn named(mut item: ItemImpl) -> std::result::Result<(ItemImpl, Ident), TokenStream> {
    let error = match (&item.trait_, &*item.self_ty) {
        (Some((_, path, _)), _) => {
            Error::new_spanned(path, "put `#[cocache]` on the trait itself, not on its `impl`")
        }
        (None, Type::Path(path)) => {
            let name = path.path.segments.last().map(|last| last.ident.clone());
            return Ok((item, name.unwrap_or_else(|| format_ident!("Repository"))));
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
