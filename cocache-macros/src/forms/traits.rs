//! A trait.

use syn::{Attribute, Error, ItemTrait, Meta, Result, TraitItem, TraitItemFn};

use crate::method::{Function, Method};

pub(crate) fn functions(item: &mut ItemTrait) -> impl Iterator<Item = &mut TraitItemFn> {
    let members = item.items.iter_mut();
    members.filter_map(
        |member| if let TraitItem::Fn(function) = member { Some(function) } else { None },
    )
}

pub(crate) fn async_trait(item: &ItemTrait) -> Option<&Attribute> {
    let is_named = |attribute: &&Attribute| {
        attribute.path().segments.last().is_some_and(|last| last.ident == "async_trait")
    };
    item.attrs.iter().find(is_named)
}

pub(super) fn take_methods(item: &mut ItemTrait) -> Vec<Result<Method>> {
    let take = |TraitItemFn { attrs, sig, default, .. }: &mut TraitItemFn| {
        let (signature, body) = (sig.clone(), default.as_ref());
        Method::take_from(Function { attributes: attrs, visibility: None, signature, body })
    };
    functions(item).map(take).collect()
}

pub(super) fn check(item: &ItemTrait) -> Option<Error> {
    let attribute =
        async_trait(item).filter(|attribute| matches!(attribute.meta, Meta::List(_)))?;
    Some(Error::new_spanned(
        attribute,
        "a cached trait needs `Send` futures; write `#[async_trait]`",
    ))
}
