//! One method of the repository.

mod check;
mod handles;
mod tenant;

use proc_macro2::Span;
use quote::{ToTokens, format_ident};
use syn::{
    Attribute, Block, Error, Expr, FnArg, Ident, LitStr, Pat, Result, Signature, Type, Visibility,
    ext::IdentExt, parse_quote, spanned::Spanned,
};

pub(crate) use self::check::only_a_part;
use crate::{
    attribute::{CacheAttribute, Each, InTransaction, Role},
    keys::{Key, RESULT, variable_of},
    loading::Loading,
    paths::{has_word, uses_parameter},
    tags::TagExpr,
};

/// The variable by which `not_found` and `rolled_back` refer to the method's error.
pub(crate) const ERROR: &str = "error";

/// A function as the user wrote it.
pub(crate) struct Function<'a> {
    pub(crate) attributes: &'a mut Vec<Attribute>,
    /// `None` in a trait, where a function without `self` keeps its signature.
    pub(crate) visibility: Option<&'a Visibility>,
    pub(crate) signature: Signature,
    pub(crate) body: Option<&'a Block>,
}

/// Its options are those of [`CacheAttribute`].
pub(crate) struct Method {
    /// The one that gives its role.
    word: Ident,
    pub(crate) role: Role,
    /// Whether it has a `#[cache]` attribute.
    pub(crate) annotated: bool,
    pub(crate) keys: Vec<Key>,
    pub(crate) tags: Vec<TagExpr>,
    pub(crate) only_tags: bool,
    pub(crate) loading: Loading,
    pub(crate) skipped: Vec<Ident>,
    pub(crate) ignored: Vec<Ident>,
    pub(crate) leaves: Vec<Ident>,
    pub(crate) not_found: Option<Expr>,
    pub(crate) rolled_back: Option<Expr>,
    pub(crate) value: Option<Type>,
    pub(crate) by: Option<Key>,
    pub(crate) clears: Vec<Option<LitStr>>,
    pub(crate) in_transaction: Option<InTransaction>,
    /// Once it is [complete](Self::complete), that is an expression for the wrapper's method.
    pub(crate) tenant: Option<Expr>,
    /// As the wrapper has it, with every argument as a plain name.
    pub(crate) signature: Signature,
    /// With the user's patterns, which the user's body needs.
    pub(crate) written: Signature,
    /// Whether only the wrapper's method has a `self`.
    pub(crate) is_function: bool,
    pub(crate) visibility: Option<Visibility>,
    pub(crate) arguments: Vec<(Ident, Type)>,
    pub(crate) cfgs: Vec<Attribute>,
    pub(crate) docs: Vec<Attribute>,
    pub(crate) body: Option<Block>,
}

impl Method {
    /// Removes the `#[cache]` attribute from `function`, even if it is wrong.
    pub(crate) fn take_from(function: Function<'_>) -> Result<Self> {
        let Function { attributes, visibility, mut signature, body } = function;
        let own: Vec<_> = attributes.extract_if(.., |attribute| is_cache(attribute)).collect();
        let named = |name: &str| {
            attributes.iter().filter(|attribute| attribute.path().is_ident(name)).cloned().collect()
        };
        let attribute = match &own[..] {
            [] => CacheAttribute::new(signature.ident.clone(), Role::Forward),
            [attribute] => attribute.parse_args()?,
            [_, second, ..] => {
                let fault = "a method has one `#[cache]`; for more keys, write `#[cache(evict, key = a, key = b)]`";
                return Err(Error::new_spanned(second, fault));
            }
        };
        let is_function = visibility.is_some() && signature.receiver().is_none();
        if is_function {
            signature.inputs.insert(0, parse_quote!(&self));
        }
        let method = Self {
            word: attribute.word,
            tenant: attribute.tenant,
            role: attribute.role,
            annotated: !own.is_empty(),
            keys: attribute.keys.into_iter().map(Key::written).collect(),
            tags: attribute.tags,
            only_tags: attribute.only_tags,
            loading: attribute.loading,
            skipped: attribute.skipped,
            ignored: attribute.ignored,
            leaves: attribute.leaves,
            not_found: attribute.not_found,
            rolled_back: attribute.rolled_back,
            value: attribute.value,
            by: attribute.by.map(Key::written),
            clears: attribute.clears,
            in_transaction: attribute.in_transaction,
            written: signature.clone(),
            arguments: name_arguments(&mut signature),
            signature,
            is_function,
            visibility: visibility.cloned(),
            cfgs: named("cfg"),
            docs: named("doc"),
            body: body.cloned(),
        };
        method.check_options(&method.word)?;
        Ok(method)
    }

    /// Works out its keys, under the repository's `tenant` if there is one.
    pub(crate) fn complete(mut self, tenant: Option<&Expr>) -> Result<Self> {
        let word = self.word.clone();
        self.tenant = self.find_tenant(tenant)?;
        self.complete_keys(&word);
        self.give_tenant_to_keys()?;
        self.check_keys(&word).map(|()| self)
    }

    /// The family of a read's key.
    pub(crate) fn family(&self) -> Option<String> {
        self.keys.first()?.family()
    }

    pub(crate) fn name(&self) -> &Ident {
        &self.signature.ident
    }

    pub(crate) fn is_read(&self) -> bool {
        matches!(self.role, Role::Get | Role::GetMany(_))
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.role, Role::Evict(_) | Role::Put)
    }

    pub(crate) fn each(&self) -> Option<&Each> {
        match &self.role {
            Role::GetMany(each) | Role::Evict(Some(each)) => Some(each),
            _ => None,
        }
    }

    /// The loop that `key` stands in.
    pub(crate) fn each_of(&self, key: &Key) -> Option<&Each> {
        self.each().filter(|each| key.mention(&each.item.to_string()).is_some())
    }

    /// The use of `result` through which `key` depends on what the method returns.
    pub(crate) fn result_in(&self, key: &Key) -> Option<Ident> {
        let collection = self
            .each_of(key)
            .map(|each| each.collection.clone())
            .filter(|collection| collection == RESULT);
        collection.or_else(|| key.mention(RESULT)).filter(|_| self.argument(RESULT).is_none())
    }

    /// The loop that `tag` stands in.
    pub(crate) fn each_of_tag(&self, tag: &TagExpr) -> Option<&Each> {
        self.each().filter(|each| tag.mention(&each.item.to_string()).is_some())
    }

    /// The use of `result` through which `tag` depends on what the method returns.
    pub(crate) fn result_in_tag(&self, tag: &TagExpr) -> Option<Ident> {
        let collection = self.each_of_tag(tag).map(|each| each.collection.clone());
        collection
            .filter(|name| name == RESULT)
            .or_else(|| tag.mention(RESULT))
            .filter(|_| self.argument(RESULT).is_none())
    }

    /// Whether `argument` is in `skip` or `ignore`.
    pub(crate) fn leaves_out(&self, argument: &Ident) -> bool {
        self.skipped.contains(argument) || self.ignored.contains(argument)
    }

    /// Whether one of its keys or tags uses `argument`, or the items of it.
    pub(crate) fn names(&self, argument: &Ident) -> bool {
        let text = argument.to_string();
        self.keys.iter().any(|key| key.holds(&text).is_some())
            || self.tags.iter().any(|tag| tag.holds(&text))
            || self.each().is_some_and(|each| each.collection == *argument)
    }

    /// The `&mut` arguments, through which the call may change a key.
    pub(crate) fn lent_mutably(&self) -> impl Iterator<Item = &Ident> {
        let is_mutable =
            |kind: &Type| matches!(kind, Type::Reference(it) if it.mutability.is_some());
        self.arguments.iter().filter(move |(_, kind)| is_mutable(kind)).map(|(name, _)| name)
    }

    /// Whether `tokens` use a type, a constant or a lifetime that only this method can name.
    pub(crate) fn is_generic_in(&self, tokens: &impl ToTokens) -> bool {
        has_word(tokens, "impl") || uses_parameter(tokens, &self.signature.generics)
    }

    pub(crate) fn argument(&self, name: &str) -> Option<&Type> {
        self.arguments.iter().find(|(argument, _)| argument == name).map(|(_, kind)| kind)
    }

    pub(crate) fn output(&self) -> Type {
        match &self.signature.output {
            syn::ReturnType::Type(_, output) => (**output).clone(),
            syn::ReturnType::Default => syn::parse_quote_spanned!(self.name().span()=> ()),
        }
    }

    /// Without a `key`, that is all the arguments but the tenant and those that are left out. A read with a cache of its
    /// own and no family takes its name as one.
    fn complete_keys(&mut self, word: &Ident) {
        let evicts_tags = matches!(self.role, Role::Evict(_)) && !self.tags.is_empty();
        let needs_key = (self.is_read() || self.is_write()) && !evicts_tags && word != "clear";
        if needs_key && self.keys.is_empty() {
            let each = self.each();
            let is_tenant = |name| self.tenant.as_ref().and_then(variable_of) == Some(name);
            let kept = self
                .arguments
                .iter()
                .filter(|(name, _)| !self.leaves_out(name) && !is_tenant(name));
            let names = kept.map(|(name, _)| {
                each.filter(|each| each.collection == *name).map_or(name, |each| &each.item)
            });
            self.keys = vec![Key::of_arguments(names, word)];
        }
        if self.value.is_some() && self.family().is_none() {
            let family = LitStr::new(&self.name().unraw().to_string(), self.name().span());
            let family: Expr = parse_quote!(#family);
            self.keys[0].parts.insert(0, family);
        }
    }
}

fn name_arguments(signature: &mut Signature) -> Vec<(Ident, Type)> {
    let typed = signature
        .inputs
        .iter_mut()
        .filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None });
    let name = |(position, typed): (usize, &mut syn::PatType)| {
        let name = match &*typed.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            pattern => format_ident!(
                "argument{position}",
                span = Span::mixed_site().located_at(pattern.span())
            ),
        };
        *typed.pat = parse_quote!(#name);
        (name, (*typed.ty).clone())
    };
    typed.enumerate().map(name).collect()
}

pub(crate) fn is_cache(attribute: &Attribute) -> bool {
    attribute.path().is_ident("cache")
}
