//! A key in a method's body, with the checks that the compiler makes on it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Ident, Type, parse_quote, spanned::Spanned};

use crate::{
    attribute::Each,
    caches::Cache,
    keys::{Key, Use, at, borrowed, shape, variables_for},
    method::{Method, only_a_part},
    paths::{replace_self, uses_parameter},
    rules,
    wrapper::Wrapper,
};

impl Wrapper<'_> {
    /// An expression that borrows the key's parts.
    pub(super) fn key(&self, method: &Method, key: &Key) -> TokenStream {
        let (compared, newtypes) = (self.compared(method, key), self.check_newtypes(method, key));
        if newtypes.is_empty() { compared } else { quote!(({ #newtypes }, #compared).1) }
    }

    /// Asserts that each argument of which a read's key has the field `.0` has no other field.
    fn check_newtypes(&self, method: &Method, key: &Key) -> TokenStream {
        let support = &self.support;
        let checks = method.selectors().filter_map(|(argument, variable)| {
            let name = variable.to_string();
            let mention = key.mention(&name).filter(|_| key.use_of(&name) == Use::FirstField)?;
            let kind = replace_self(method.argument(&argument.to_string())?, &self.inner);
            let item = (argument != variable)
                .then(|| quote!(let #variable = #support::imagine_item(#argument.iter());));
            let (whole, fault) =
                (shape(&parse_quote!(#variable), support), only_a_part(argument, variable));
            let is_newtype = quote!(#support::is_newtype(|| {
                use #support::Peel as _;
                let #argument: #kind = #support::imagine();
                #item
                (#whole.sized(), #support::Shape::of(&#variable.0).sized())
            }));
            let assertion = quote_spanned!(mention.span()=> ::core::assert!(#is_newtype, #fault));
            // `cargo check` evaluates a constant item, but that cannot use generic parameters.
            let is_generic = method.is_generic_in(&kind) || uses_parameter(&kind, &self.generics);
            Some(if is_generic {
                quote!(const { #assertion };)
            } else {
                quote!(const _: () = #assertion;)
            })
        });
        checks.collect()
    }

    /// The key, behind a closure that is never called and makes the compiler compare its parts with
    /// those of the first read of the same entries.
    fn compared(&self, method: &Method, key: &Key) -> TokenStream {
        // A family that has a cache to itself is in that cache's name, and not in its keys.
        let is_apart = |key: &Key| Cache::of(&self.caches, key).family.is_some();
        let support = &self.support;
        let borrowed = borrowed(key.tenant.as_ref(), &key.parts[is_apart(key).into()..], support);
        let mut keys = self.methods.iter().flat_map(|method| &method.keys);
        let has_families = keys.any(|key| key.family().is_some() && !is_apart(key));
        let check = match (rules::first_read(key, self.methods), key.parts.first()) {
            (Some((read, _)), Some(part))
                if std::ptr::eq(read, method) && has_families && key.family().is_none() =>
            {
                let check = at(part.span(), &quote!(#support::not_text), &shape(part, support));
                quote!(#check;)
            }
            (Some((read, other)), _)
                if !std::ptr::eq(read, method) && has_plain_arguments(read) =>
            {
                self.compare(key, read, other)
            }
            _ => return borrowed,
        };
        quote!((#support::never(|| { use #support::Peel as _; #check }), #borrowed).1)
    }

    /// A statement that makes the compiler compare the method's tenant with that of the first read. The keys
    /// of another family, and a clear, are not compared otherwise.
    pub(super) fn check_tenant(&self, method: &Method) -> Option<TokenStream> {
        let read = self.methods.iter().find(|it| it.is_read() && has_plain_arguments(it))?;
        let key = |method: &Method| {
            let tenant = method.tenant.clone().filter(|_| !self.has_tenant_in_self())?;
            Some(Key { parts: vec![tenant], ..Key::written(parse_quote!(())) })
        };
        let (check, support) = (self.compare(&key(method)?, read, &key(read)?), &self.support);
        Some(
            quote!(#[allow(unused_variables)] #support::never(|| { use #support::Peel as _; #check });),
        )
    }

    /// Compares each part of `key` with that of `other`, which is the key of `read`.
    fn compare(&self, key: &Key, read: &Method, other: &Key) -> TokenStream {
        let (support, cfgs) = (&self.support, &read.cfgs);
        let own = variables_for(key.all_parts());
        let shapes = key.all_parts().map(|part| shape(part, support));
        let arguments =
            in_key(read).map(|(name, kind)| quote!(let #name: #kind = #support::imagine();));
        let item = read.each().map(|Each { item, collection }| quote!(let #item = #support::imagine_item(#collection.iter());));
        let checks = own.iter().zip(other.all_parts()).map(|(own, part)| {
            let (theirs, compare) =
                (shape(part, support), at(own.span(), &quote!(#support::same), &quote!(#own)));
            quote!(let #own = (#own, #theirs); #compare)
        });
        quote!(#(let #own = #shapes;)* #(#cfgs)* { #(#arguments)* #item #(#checks;)* })
    }
}

fn in_key(method: &Method) -> impl Iterator<Item = &(Ident, Type)> {
    let is_used =
        |name: &Ident| method.keys.iter().any(|key| key.mention(&name.to_string()).is_some());
    method.arguments.iter().filter(move |(name, _)| method.names(name) || is_used(name))
}

/// Whether the types of the arguments in its key can be named from another method.
fn has_plain_arguments(method: &Method) -> bool {
    !in_key(method).any(|(_, kind)| method.is_generic_in(kind))
}
