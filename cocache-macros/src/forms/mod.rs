//! What `#[cocache]` can stand on. Each form gives its methods.

mod functions;
mod inherent;
pub(crate) mod traits;

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{
    Error, Generics, Ident, Item, ItemFn, ItemImpl, ItemMod, ItemTrait, Result, Visibility,
    ext::IdentExt, parse_quote,
};

use crate::method::Method;

pub(crate) enum Form {
    Trait(ItemTrait),
    /// An `impl` block without a trait, and the name of its type.
    Impl(ItemImpl, Ident),
    Function(ItemFn),
    Module(ItemMod),
}

impl Form {
    /// Any other item comes back behind an error.
    pub(crate) fn new(item: Item) -> std::result::Result<Self, TokenStream> {
        let error = match item {
            Item::Trait(item) => return Ok(Self::Trait(item)),
            Item::Fn(item) => return Ok(Self::Function(item)),
            Item::Mod(item) if item.content.is_some() => return Ok(Self::Module(item)),
            Item::Impl(item) => {
                return inherent::named(item).map(|(item, name)| Self::Impl(item, name));
            }
            _ => Error::new_spanned(
                item.to_token_stream().into_iter().next(),
                "put `#[cocache]` on a trait, an `impl` block, an `async fn`, or a `mod { ... }` of those functions, above attributes such as `#[automock]`",
            ),
        };
        let error = error.into_compile_error();
        Err(quote!(#error #item))
    }

    /// The methods that the wrapper gets. Their `#[cache]` attributes are removed.
    pub(crate) fn take_methods(&mut self) -> Vec<Result<Method>> {
        match self {
            Self::Trait(item) => traits::take_methods(item),
            Self::Impl(item, _) => inherent::take_methods(item),
            Self::Function(item) => vec![functions::take_alone(item)],
            Self::Module(item) => functions::take_from_module(item),
        }
    }

    pub(crate) fn check(&self) -> Vec<Error> {
        let generics = self.generics();
        let borrows = generics.lifetimes().map(|lifetime| {
            Error::new_spanned(lifetime, "a cache outlives any borrow; remove this lifetime")
        });
        let own = if let Self::Trait(item) = self { traits::check(item) } else { None };
        borrows.chain(own).collect()
    }

    /// The item alone, for when it has mistakes.
    pub(crate) fn unwrapped(&self) -> TokenStream {
        match self {
            Self::Trait(item) => quote!(#[allow(async_fn_in_trait)] #item),
            Self::Impl(item, _) => item.to_token_stream(),
            Self::Function(item) => item.to_token_stream(),
            Self::Module(item) => item.to_token_stream(),
        }
    }

    pub(crate) fn name(&self) -> &Ident {
        match self {
            Self::Trait(item) => &item.ident,
            Self::Impl(_, name) => name,
            Self::Function(item) => &item.sig.ident,
            Self::Module(item) => &item.ident,
        }
    }

    pub(crate) fn wrapper_name(&self) -> Ident {
        let name = self.name().unraw().to_string();
        match self {
            Self::Trait(_) | Self::Impl(..) => format_ident!("Cached{name}"),
            Self::Function(_) | Self::Module(_) => {
                format_ident!("Cached{}", functions::upper_camel_case(&name))
            }
        }
    }

    pub(crate) fn visibility(&self) -> Visibility {
        match self {
            Self::Trait(ItemTrait { vis, .. }) | Self::Function(ItemFn { vis, .. }) => vis.clone(),
            Self::Impl(..) | Self::Module(_) => parse_quote!(pub),
        }
    }

    /// A function's own generics stay with its method.
    pub(crate) fn generics(&self) -> Generics {
        match self {
            Self::Trait(ItemTrait { generics, .. }) | Self::Impl(ItemImpl { generics, .. }, _) => {
                generics.clone()
            }
            Self::Function(_) | Self::Module(_) => Generics::default(),
        }
    }
}
