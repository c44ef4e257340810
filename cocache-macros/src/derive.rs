//! `#[derive(CacheKey)]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{
    Data, DeriveInput, Error, Fields, Ident, Result, ext::IdentExt, parse_quote, spanned::Spanned,
};

use crate::{
    keys::at,
    paths::{core_crate, hidden},
};

pub(crate) fn cache_key(item: &DeriveInput) -> Result<TokenStream> {
    let (core, name, out) = (core_crate(), &item.ident, hidden("out"));
    let arms: Vec<_> = match &item.data {
        Data::Struct(data) => vec![arm(&core, &quote!(Self), None, &data.fields)],
        Data::Enum(data) => {
            let variant = |variant: &syn::Variant| {
                let name = &variant.ident;
                arm(&core, &quote!(Self::#name), Some(&name.unraw().to_string()), &variant.fields)
            };
            data.variants.iter().map(variant).collect()
        }
        Data::Union(data) => {
            let fault = "a union cannot be a key; use a struct or an enum";
            return Err(Error::new(data.union_token.span, fault));
        }
    };
    let mut generics = item.generics.clone();
    for parameter in generics.type_params_mut() {
        parameter.bounds.push(parse_quote!(#core::CacheKey));
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let (not_text, layout) = (not_text(item, &core), layout(item, &core));
    let as_key_ref = as_key_ref(item, &core);
    Ok(quote! {
        #[automatically_derived]
        impl #parameters #core::CacheKey for #name #arguments #bounds {
            #[inline]
            fn write_key(&self, #out: &mut ::std::string::String) {
                match *self { #(#arms)* }
            }

            #as_key_ref

            fn layout() -> #core::__support::KeyLayout {
                #[allow(unused_imports)]
                use #core::__support::Peel as _;
                #layout
            }
        }
        #not_text
    })
}

/// A newtype is looked up as its field is.
fn as_key_ref(item: &DeriveInput, core: &TokenStream) -> Option<TokenStream> {
    let Data::Struct(data) = &item.data else { return None };
    let field = data.fields.members().next().filter(|_| data.fields.len() == 1)?;
    Some(quote! {
        #[inline]
        fn as_key_ref(&self) -> ::core::option::Option<#core::__support::KeyRef<'_>> {
            #core::CacheKey::as_key_ref(&self.#field)
        }
    })
}

/// An expression for the type's `KeyLayout`.
fn layout(item: &DeriveInput, core: &TokenStream) -> TokenStream {
    let of = |variant: Option<&Ident>, fields: &Fields| {
        let types = fields.iter().map(|field| &field.ty);
        let parts: Vec<_> =
            types.map(|kind| quote!(#core::__support::Shape::<#kind>::NEW.layout())).collect();
        let names = fields.iter().filter_map(|field| Some(field.ident.as_ref()?.to_string()));
        let layout = quote!(#core::__support::KeyLayout);
        match (variant.map(Ident::to_string), &parts[..]) {
            (None, [only]) => only.clone(),
            (None, _) => quote!(#layout::tuple(&[#(#names),*], [#(#parts),*])),
            (Some(variant), _) => quote! {
                #layout::tuple(&[#(#names),*], [#layout::with_parts(1), #(#parts),*]).within(#variant)
            },
        }
    };
    let forms = match &item.data {
        Data::Struct(data) => vec![of(None, &data.fields)],
        Data::Enum(data) => {
            data.variants.iter().map(|it| of(Some(&it.ident), &it.fields)).collect()
        }
        Data::Union(_) => Vec::new(),
    };
    quote!(#core::__support::KeyLayout::any_of([#(#forms),*]))
}

/// Writes what a tuple of the variant's name and the fields would.
fn arm(
    core: &TokenStream,
    path: &TokenStream,
    variant: Option<&str>,
    fields: &Fields,
) -> TokenStream {
    let out = hidden("out");
    let names: Vec<_> = (0..fields.len()).map(|at| format_ident!("field{at}")).collect();
    let is_tuple = variant.is_some() || fields.len() > 1;
    let write = if is_tuple {
        quote!(#core::__support::write_part)
    } else {
        quote!(#core::CacheKey::write_key)
    };
    let values = fields.iter().zip(&names).map(|(field, name)| {
        let span = field.ty.span();
        let mut name = name.clone();
        name.set_span(name.span().located_at(span));
        at(span, &write, &quote!(#name, #out))
    });
    let mut parts = variant.map(|name| quote!(#out.push_str(#name))).into_iter().chain(values);
    let (first, members) = (parts.next(), fields.members());
    quote!(#path { #(#members: ref #names),* } => { #first #(; #out.push(':'); #parts)* })
}

/// A newtype of a number cannot be taken for a family of keys, any more than the number can.
fn not_text(item: &DeriveInput, core: &TokenStream) -> Option<TokenStream> {
    let Data::Struct(data) = &item.data else { return None };
    let (name, first) = (&item.ident, &data.fields.iter().next()?.ty);
    // `for<'a>` makes a bound that does not hold an impl that does not apply, and not an error.
    item.generics.params.is_empty().then(|| {
        quote! {
            #[automatically_derived]
            #[diagnostic::do_not_recommend]
            impl #core::__support::NotText for #name where for<'cocache> #first: #core::__support::NotText {}
        }
    })
}
