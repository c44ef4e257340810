//! What stands inside `#[cache(...)]`.

use syn::{
    Error, Expr, Ident, Result, Token, parenthesized,
    parse::{Parse, ParseStream},
};

use crate::{loading::Loading, tags::TagExpr};

/// `item in collection`.
#[derive(Clone)]
pub(crate) struct Each {
    pub(crate) item: Ident,
    pub(crate) collection: Ident,
}

/// `name = first, second`.
pub(crate) struct JoinCalls {
    pub(crate) name: Ident,
    pub(crate) first: Expr,
    pub(crate) second: Expr,
}

pub(crate) enum Role {
    Get,
    GetMany(Each),
    Evict(Option<Each>),
    Put,
    Join(Box<JoinCalls>),
    /// Calls the inner value. It is what a method without an attribute does.
    Forward,
    /// Runs its default body on the wrapper.
    Compose,
}

pub(crate) struct CacheAttribute {
    pub(crate) word: Ident,
    pub(crate) role: Role,
    pub(crate) keys: Vec<Expr>,
    pub(crate) tags: Vec<TagExpr>,
    /// `only_tags`, by which a write says that it has no key on purpose.
    pub(crate) only_tags: bool,
    pub(crate) loading: Loading,
}

impl Parse for CacheAttribute {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        const ROLES: &str = "write `get`, `get_many(id in ids)`, `evict`, `put`, `join(...)`, `forward` or `compose` first";
        let word: Ident = input.parse().map_err(|error| Error::new(error.span(), ROLES))?;
        let has_parentheses = input.peek(syn::token::Paren);
        let role = match word.to_string().as_str() {
            "get" => Role::Get,
            "get_many" => {
                Role::GetMany(inside(input, &word, "name the ids: `get_many(id in ids)`")?)
            }
            "evict" if has_parentheses => Role::Evict(Some(inside(
                input,
                &word,
                "write `evict`, or `evict(id in ids)` for a collection",
            )?)),
            "evict" => Role::Evict(None),
            "put" => Role::Put,
            "join" => Role::Join(inside(
                input,
                &word,
                "write both reads: `join(product = self.find(id), sellers.find(product.seller_id))`",
            )?),
            "forward" => Role::Forward,
            "compose" => Role::Compose,
            _ => return Err(Error::new(word.span(), ROLES)),
        };

        let (mut keys, mut tags, mut only_tags) = (Vec::new(), Vec::new(), false);
        let mut loading = Loading::default();
        while !input.is_empty() {
            let hint = |error: Error| {
                Error::new(
                    error.span(),
                    "only `key = ...`, `tag = ...`, `ttl = ...`, `unless = ...`, `detached`, `shared` and `only_tags` can follow, each after a comma",
                )
            };
            input.parse::<Token![,]>().map_err(hint)?;
            if input.is_empty() {
                break;
            }
            let option: Ident = input.parse().map_err(hint)?;
            let equals = || input.parse::<Token![=]>().map_err(hint);
            match option.to_string().as_str() {
                "key" => keys.push(equals().and_then(|_| input.parse())?),
                "tag" => tags.push(equals().and_then(|_| input.parse())?),
                "only_tags" => only_tags = true,
                _ if loading.set(&option, || equals().and_then(|_| input.parse()))? => {}
                _ => return Err(hint(Error::new(option.span(), ""))),
            }
        }
        Ok(Self { word, role, keys, tags, only_tags, loading })
    }
}

/// Parses the parentheses after `word`. Whatever is wrong with them, `hint` says what is right.
fn inside<T: Parse>(input: ParseStream<'_>, word: &Ident, hint: &str) -> Result<T> {
    let parse = || {
        let content;
        parenthesized!(content in input);
        syn::parse2(content.parse()?)
    };
    parse().map_err(|_| Error::new(word.span(), hint))
}

impl Parse for Each {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (item, _, collection) = (input.parse()?, input.parse::<Token![in]>()?, input.parse()?);
        Ok(Self { item, collection })
    }
}

impl Parse for JoinCalls {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let (name, _, first) = (input.parse()?, input.parse::<Token![=]>()?, input.parse()?);
        let (_, second, _) =
            (input.parse::<Token![,]>()?, input.parse()?, input.parse::<Option<Token![,]>>()?);
        Ok(Self { name, first, second })
    }
}
