//! Free functions, alone or in a module. The wrapper has each as a method.

use syn::{Error, Item, ItemFn, ItemMod, Result};

use crate::method::{Function, Method, is_cache};

fn take(item: &mut ItemFn) -> Result<Method> {
    Method::take_from(Function {
        attributes: &mut item.attrs,
        visibility: Some(&item.vis),
        signature: item.sig.clone(),
        body: Some(&item.block),
    })
}

pub(super) fn take_alone(item: &mut ItemFn) -> Result<Method> {
    if !item.attrs.iter().any(is_cache) {
        let fault = "say what this function does: put `#[cache(get)]` below `#[cocache]`";
        return Err(Error::new(item.sig.ident.span(), fault));
    }
    take(item)
}

pub(super) fn take_from_module(module: &mut ItemMod) -> Vec<Result<Method>> {
    let items = module.content.iter_mut().flat_map(|(_, items)| items);
    items
        .filter_map(|item| if let Item::Fn(item) = item { Some(take(item)) } else { None })
        .collect()
}

pub(super) fn upper_camel_case(snake_case: &str) -> String {
    let words = snake_case.split('_').map(str::chars);
    words
        .flat_map(|mut word| word.next().into_iter().flat_map(char::to_uppercase).chain(word))
        .collect()
}
