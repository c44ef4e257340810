//! Tag expressions: `tag = ("seller", id)`, `tag = (SELLER, id)`, and `tag = ("product", p.id) for p in result`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{
    Error, Expr, Ident, LitStr, Path, Result, Token,
    parse::{Parse, ParseStream},
    parse_quote,
    spanned::Spanned,
};

use crate::keys::{Key, at, borrowed, find_variable, shape, variables_for};

pub(crate) struct TagExpr {
    /// For a declared kind, this is the path of its constant.
    pub(crate) kind: LitStr,
    /// The constant of a `TagKind` or a `TenantTagKind`.
    pub(crate) declared: Option<Path>,
    /// What follows the kind.
    pub(crate) value: Key,
    /// The item and the collection after `for`.
    repeat: Option<(Ident, Expr)>,
}

impl Parse for TagExpr {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut value = Key::written(input.parse()?);
        let (name, declared) = value.parts.first().and_then(constant).unzip();
        let Some(kind) = value.family_literal().cloned().or(name) else {
            let hint = "a tag is a kind and a value: `tag = (\"seller\", id)`, or `tag = (SELLER, id)` for a constant of the type `TagKind`";
            return Err(Error::new_spanned(&value.origin, hint));
        };
        value.parts.remove(0);
        let mut repeat = None;
        if input.parse::<Option<Token![for]>>()?.is_some() {
            let (item, _, collection) =
                (input.parse()?, input.parse::<Token![in]>()?, input.parse()?);
            repeat = Some((item, collection));
        }
        Ok(Self { kind, declared, value, repeat })
    }
}

/// The path of a constant as text and as it is, which is known by its capitals.
fn constant(part: &Expr) -> Option<(LitStr, Path)> {
    let Expr::Path(part) = part else { return None };
    let name = part.path.segments.last()?.ident.to_string();
    let is_constant = !name.contains(char::is_lowercase);
    let path = part.path.to_token_stream().to_string().replace(' ', "");
    is_constant.then(|| (LitStr::new(&path, part.span()), part.path.clone()))
}

impl TagExpr {
    /// The use of the variable `name` in it, if there is one.
    pub(crate) fn mention(&self, name: &str) -> Option<Ident> {
        let Some((item, collection)) = &self.repeat else { return self.value.mention(name) };
        find_variable(collection.to_token_stream(), name)
            .or_else(|| self.value.mention(name).filter(|_| item != name))
    }

    /// The variable after `for`, if it repeats.
    pub(crate) fn item(&self) -> Option<&Ident> {
        self.repeat.as_ref().map(|(item, _)| item)
    }

    /// Whether the variable `name` is in it for more than the tenant that is worked out from it.
    pub(crate) fn holds(&self, name: &str) -> bool {
        let collection = self.repeat.as_ref().map(|(_, it)| it.to_token_stream());
        collection.is_some_and(|it| find_variable(it, name).is_some())
            || (self.value.holds(name).is_some() && self.item().is_none_or(|item| item != name))
    }

    /// An expression for the tag, unless it repeats.
    pub(crate) fn single(
        &self,
        tenant: Option<&Expr>,
        support: &TokenStream,
    ) -> Option<TokenStream> {
        self.repeat.is_none().then(|| self.new_tag(tenant, support))
    }

    /// A statement that pushes each of its tags onto `list`.
    pub(crate) fn push_onto(
        &self,
        list: &Ident,
        tenant: Option<&Expr>,
        support: &TokenStream,
    ) -> TokenStream {
        let tag = self.new_tag(tenant, support);
        let push = quote!(#list.push(#tag););
        let Some((item, collection)) = &self.repeat else { return push };
        let items = quote_spanned!(collection.span()=> #collection.iter());
        quote!(for #item in #items { #push })
    }

    /// An expression for the tag that all of this kind and tenant begin with.
    pub(crate) fn start(&self, tenant: Option<&Expr>, support: &TokenStream) -> TokenStream {
        self.of(&quote!(&()), tenant, support)
    }

    /// A constant expression for the kind's name, and the number of parts that follow it.
    pub(crate) fn description(&self, support: &TokenStream) -> TokenStream {
        let (kind, parts) = (&self.kind, self.value.parts.len());
        self.declared.as_ref().map_or_else(
            || quote!((#kind, #parts)),
            |kind| quote!((#kind.name(), #support::parts_of(&#kind))),
        )
    }

    /// A statement that makes the compiler check that a declared kind is for such a `tenant`.
    pub(crate) fn check_tenant(
        &self,
        tenant: Option<&Expr>,
        support: &TokenStream,
    ) -> Option<TokenStream> {
        let kind = self.declared.as_ref()?;
        let none = || quote!(#support::Shape::<#support::NoTenant>::NEW);
        let given = tenant.map_or_else(none, |tenant| shape(tenant, support));
        let check = at(
            kind.span(),
            &quote!(#support::suits),
            &quote_spanned!(kind.span()=> (&#kind, #given)),
        );
        Some(quote!(#support::never(|| { use #support::Peel as _; #check; });))
    }

    fn new_tag(&self, tenant: Option<&Expr>, support: &TokenStream) -> TokenStream {
        let tag = self.of(&borrowed(None, &self.value.parts, support), tenant, support);
        let Some(kind) = &self.declared else { return tag };
        let names = variables_for(&self.value.parts);
        let pattern = if let [only] = &names[..] { quote!(#only) } else { quote!((#(#names),*)) };
        let checks = names.iter().zip(&self.value.parts).map(|(name, part)| {
            let (own, declared) = (shape(part, support), shape(&parse_quote!(#name), support));
            let check = at(name.span(), &quote!(#support::as_declared), &quote!(#name));
            quote!(let #name = (#own, #declared); #check;)
        });
        let value = at(kind.span(), &quote!(#support::Kind::imagine_value), &quote!(&#kind));
        quote!((#support::never(|| { use #support::Peel as _; let #pattern = #value; #(#checks)* }), #tag).1)
    }

    fn of(&self, value: &TokenStream, tenant: Option<&Expr>, support: &TokenStream) -> TokenStream {
        let Some(kind) = &self.declared else {
            let kind = &self.kind;
            return quote!(#support::Tag::new(#kind, #value));
        };
        let tenant = borrowed(None, tenant.map_or(&[], std::slice::from_ref), support);
        quote!(#support::Kind::tag(&#kind, #tenant, #value))
    }
}
