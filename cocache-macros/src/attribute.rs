//! What stands inside `#[cache(...)]`.

use syn::{
    Error, Expr, Ident, LitStr, Result, Token, Type, parenthesized,
    parse::{Parse, ParseStream},
    punctuated::Punctuated,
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
    /// The database handles, which are no part of the key.
    pub(crate) skipped: Vec<Ident>,
    /// Other arguments that are not in the key, or not wholly, since the result does not depend on them.
    pub(crate) ignored: Vec<Ident>,
    /// The reads whose entries a write does not change.
    pub(crate) leaves: Vec<Ident>,
    /// Whether a read's `error` means that there is no such value.
    pub(crate) not_found: Option<Expr>,
    /// Whether a write's `error` means that nothing was committed.
    pub(crate) rolled_back: Option<Expr>,
    /// The type of a read that has a cache of its own.
    pub(crate) value: Option<Type>,
    /// Where a row of a batch has its id.
    pub(crate) by: Option<Expr>,
    /// The families whose caches a write clears. `None` stands for every cache of the repository.
    pub(crate) clears: Vec<Option<LitStr>>,
    pub(crate) in_transaction: Option<InTransaction>,
    /// Where this method has its tenant, if not where the repository says.
    pub(crate) tenant: Option<Expr>,
}

/// `in_transaction`, or `in_transaction = condition`.
pub(crate) struct InTransaction {
    pub(crate) word: Ident,
    pub(crate) condition: Option<Expr>,
}

const ROLES: &str = "write `get`, `get_many(id in ids)`, `evict`, `put`, `clear`, `join(...)`, `forward` or `compose` first";
const OPTIONS: &str = "only `key`, `tenant`, `skip(...)`, `ignore(...)`, `leaves(...)`, `tag`, `only_tags`, `value`, `by`, `ttl`, `unless`, `not_found`, `rolled_back`, `detached`, `shared`, `fresh`, `clear` and `in_transaction` can follow, each after a comma";

impl Parse for CacheAttribute {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let word: Ident = input.parse().map_err(|error| Error::new(error.span(), ROLES))?;
        let mut attribute = Self::new(word.clone(), role(input, &word)?);
        if word == "clear" {
            attribute.parse_option(input, &word)?;
        }
        let hint = |error: Error| Error::new(error.span(), OPTIONS);
        while !input.is_empty() {
            input.parse::<Token![,]>().map_err(hint)?;
            if !input.is_empty() {
                attribute.parse_option(input, &input.parse().map_err(hint)?)?;
            }
        }
        Ok(attribute)
    }
}

fn role(input: ParseStream<'_>, word: &Ident) -> Result<Role> {
    Ok(match word.to_string().as_str() {
        "get" => Role::Get,
        "get_many" => Role::GetMany(inside(input, word, "name the ids: `get_many(id in ids)`")?),
        "evict" if input.peek(syn::token::Paren) => {
            let hint = "write `evict`, or `evict(id in ids)` for a collection";
            Role::Evict(Some(inside(input, word, hint)?))
        }
        "evict" | "clear" => Role::Evict(None),
        "put" => Role::Put,
        "join" => {
            let hint = "write both reads: `join(product = self.find(id), sellers.find(product.seller_id))`";
            Role::Join(inside(input, word, hint)?)
        }
        "forward" => Role::Forward,
        "compose" => Role::Compose,
        _ => return Err(Error::new(word.span(), ROLES)),
    })
}

impl CacheAttribute {
    pub(crate) fn new(word: Ident, role: Role) -> Self {
        let (keys, tags, only_tags, loading, skipped, value, by, clears, in_transaction) =
            Default::default();
        let (ignored, leaves, not_found, rolled_back, tenant) = Default::default();
        Self {
            word,
            role,
            keys,
            tags,
            only_tags,
            loading,
            skipped,
            ignored,
            leaves,
            not_found,
            rolled_back,
            value,
            by,
            clears,
            in_transaction,
            tenant,
        }
    }

    fn parse_option(&mut self, input: ParseStream<'_>, option: &Ident) -> Result<()> {
        let equals =
            || input.parse::<Token![=]>().map_err(|error| Error::new(error.span(), OPTIONS));
        let was_set = match option.to_string().as_str() {
            "value" => self.value.replace(equals().and_then(|_| input.parse())?).is_some(),
            "tenant" => self.tenant.replace(equals().and_then(|_| input.parse())?).is_some(),
            "by" => self.by.replace(equals().and_then(|_| input.parse())?).is_some(),
            "not_found" => self.not_found.replace(equals().and_then(|_| input.parse())?).is_some(),
            "rolled_back" => {
                self.rolled_back.replace(equals().and_then(|_| input.parse())?).is_some()
            }
            "in_transaction" => {
                let has_condition = input.parse::<Option<Token![=]>>()?.is_some();
                let condition = has_condition.then(|| input.parse()).transpose()?;
                self.in_transaction
                    .replace(InTransaction { word: option.clone(), condition })
                    .is_some()
            }
            repeatable => {
                match repeatable {
                    "key" => self.keys.push(equals().and_then(|_| input.parse())?),
                    "tag" => self.tags.push(equals().and_then(|_| input.parse())?),
                    "only_tags" => self.only_tags = true,
                    "skip" => {
                        let hint = "name the arguments that are no part of the key: `skip(tx)`";
                        self.skipped.extend(inside::<Names>(input, option, hint)?.0);
                    }
                    "ignore" => {
                        let hint =
                            "name the arguments that never change the result: `ignore(trace_id)`";
                        self.ignored.extend(inside::<Names>(input, option, hint)?.0);
                    }
                    "leaves" => {
                        let hint =
                            "name the reads that this write never changes: `leaves(by_email)`";
                        self.leaves.extend(inside::<Names>(input, option, hint)?.0);
                    }
                    "clear" if input.peek(Token![=]) => {
                        let hint = "name a family of keys in quotes: `clear = \"list\"`";
                        let family = equals().and_then(|_| input.parse());
                        self.clears
                            .push(Some(family.map_err(|error| Error::new(error.span(), hint))?));
                    }
                    "clear" => self.clears.push(None),
                    _ if self.loading.set(option, || equals().and_then(|_| input.parse()))? => {}
                    _ => return Err(Error::new(option.span(), OPTIONS)),
                }
                false
            }
        };
        if was_set {
            return Err(Error::new(
                option.span(),
                format!("`{option}` is given twice; remove one"),
            ));
        }
        Ok(())
    }
}

/// `a, b`.
struct Names(Punctuated<Ident, Token![,]>);

impl Parse for Names {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        Punctuated::parse_terminated(input).map(Self)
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
