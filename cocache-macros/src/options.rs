//! What stands inside `#[cocache(...)]`.

use proc_macro2::{Span, TokenStream};
use quote::quote;
use syn::{
    Error, Expr, Ident, LitStr, Result, Token, Type,
    meta::ParseNestedMeta,
    parse::{Parse, ParseStream, Parser},
};

pub(crate) struct Options {
    /// `None` leaves it to each `builder` call.
    pub(crate) name: Option<LitStr>,
    pub(crate) key_prefix: Option<LitStr>,
    pub(crate) value: Type,
    /// Calls on the builder.
    pub(crate) defaults: Vec<TokenStream>,
    /// An option for which loads have to go on in the background.
    pub(crate) background: Option<Ident>,
    /// A function that tells whether a `&mut` connection is inside a transaction.
    pub(crate) in_transaction: Option<Expr>,
    /// A function that makes a write's error from that of a required fence.
    pub(crate) fence_error: Option<Expr>,
    /// The first part of every key, from an argument or from `self`.
    pub(crate) tenant: Option<Expr>,
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (mut name, mut value, mut defaults, mut seen) = (None, None, Vec::new(), Vec::new());
        let (mut key_prefix, mut in_transaction, mut fence_error, mut tenant) =
            (None, None, None, None);
        let parser = syn::meta::parser(|meta| {
            let option = meta.path.require_ident()?.clone();
            if seen.contains(&option) {
                return Err(meta.error(format!("`{option}` is given twice; remove one")));
            }
            match option.to_string().as_str() {
                "name" => name = Some(meta.value()?.parse()?),
                "value" => value = Some(meta.value()?.parse()?),
                "key_prefix" => key_prefix = Some(meta.value()?.parse()?),
                "in_transaction" => in_transaction = Some(meta.value()?.parse()?),
                "fence_error" => fence_error = Some(meta.value()?.parse()?),
                "tenant" => tenant = Some(meta.value()?.parse()?),
                "fresh" | "require_fences" => {
                    let is_on = meta.input.peek(Token![=]).then(|| meta.value()?.parse::<Expr>());
                    let is_on = is_on.transpose()?.map_or_else(|| quote!(true), |it| quote!(#it));
                    defaults.push(quote!(.#option(#is_on)));
                }
                "ttl" | "ttl_amplitude" | "missing_ttl" | "grace" | "soft_timeout" | "refresh_ahead" => {
                    let duration = duration(&meta)?;
                    defaults.push(quote!(.#option(#duration)));
                }
                "schema_version" | "max_concurrent_loads" => {
                    let number: Expr = meta.value()?.parse()?;
                    defaults.push(quote!(.#option(#number)));
                }
                "local" => meta.parse_nested_meta(|meta| local(&meta).map(|call| defaults.push(call)))?,
                _ => return Err(meta.error("unknown option; write `name`, `value`, `tenant`, `key_prefix`, `ttl`, `ttl_amplitude`, `missing_ttl`, `grace`, `soft_timeout`, `refresh_ahead`, `max_concurrent_loads`, `schema_version`, `fresh`, `require_fences`, `fence_error`, `in_transaction` or `local(...)`, and set the rest on the builder")),
            }
            seen.push(option);
            Ok(())
        });
        parser.parse2(input.parse()?)?;

        let lacking = |hint| Error::new(Span::call_site(), hint);
        Ok(Self {
            name,
            key_prefix,
            value: value.ok_or_else(|| {
                lacking("the cache needs the type of its values; add `value = User`")
            })?,
            defaults,
            in_transaction,
            fence_error,
            tenant,
            background: seen
                .into_iter()
                .find(|option| option == "soft_timeout" || option == "refresh_ahead"),
        })
    }
}

fn local(meta: &ParseNestedMeta<'_>) -> Result<TokenStream> {
    let setter = match meta.path.require_ident()?.to_string().as_str() {
        "max_size" => quote!(local_max_size),
        "initial_capacity" => quote!(local_initial_capacity),
        _ => return Err(meta.error("unknown option; write `max_size` or `initial_capacity`")),
    };
    let size: Expr = meta.value()?.parse()?;
    Ok(quote!(.#setter(#size)))
}

const DURATION_HINT: &str =
    "write a duration with its unit, in quotes: \"500ms\", \"60s\", \"10m\" or \"1h\"";

fn duration(meta: &ParseNestedMeta<'_>) -> Result<TokenStream> {
    duration_in(&meta.value()?.parse().map_err(|error| Error::new(error.span(), DURATION_HINT))?)
}

pub(crate) fn duration_in(text: &LitStr) -> Result<TokenStream> {
    let duration = humantime::parse_duration(&text.value())
        .map_err(|_| Error::new(text.span(), DURATION_HINT))?;
    let (secs, nanos) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::core::time::Duration::new(#secs, #nanos)))
}
