//! One method of the trait, and the mistakes that show in it alone.

use proc_macro2::Span;
use quote::{ToTokens, format_ident};
use syn::{
    Attribute, Block, Error, FnArg, Ident, Pat, Result, Signature, TraitItemFn, Type, parse_quote,
    spanned::Spanned,
};

use crate::{
    attribute::{CacheAttribute, Each, Role},
    keys::Key,
    loading::Loading,
    tags::TagExpr,
};

/// The variable by which a write's key refers to what the write returned.
pub(crate) const RESULT: &str = "result";

pub(crate) struct Method {
    pub(crate) role: Role,
    /// Whether it has a `#[cache]` attribute.
    pub(crate) annotated: bool,
    pub(crate) keys: Vec<Key>,
    pub(crate) tags: Vec<TagExpr>,
    pub(crate) only_tags: bool,
    pub(crate) loading: Loading,
    /// With every argument as a plain name.
    pub(crate) signature: Signature,
    pub(crate) arguments: Vec<(Ident, Type)>,
    pub(crate) cfgs: Vec<Attribute>,
    pub(crate) default_body: Option<Block>,
}

impl Method {
    /// Removes the `#[cache]` attribute from `function`, even if it is wrong.
    pub(crate) fn take_from(function: &mut TraitItemFn) -> Result<Self> {
        let attributes: Vec<_> =
            function.attrs.extract_if(.., |attribute| attribute.path().is_ident("cache")).collect();
        let mut signature = function.sig.clone();
        let arguments = name_arguments(&mut signature);
        let cfgs = function
            .attrs
            .iter()
            .filter(|attribute| attribute.path().is_ident("cfg"))
            .cloned()
            .collect();
        let mut method = Self {
            role: Role::Forward,
            annotated: !attributes.is_empty(),
            keys: Vec::new(),
            tags: Vec::new(),
            only_tags: false,
            loading: Loading::default(),
            signature,
            arguments,
            cfgs,
            default_body: function.default.clone(),
        };
        if let Some(receiver) =
            method.signature.receiver().filter(|receiver| receiver.colon_token.is_some())
        {
            return Err(Error::new_spanned(
                receiver,
                "the wrapper cannot pass this receiver on; write `&self`",
            ));
        }
        match &attributes[..] {
            [] => {}
            [attribute] => method.apply(attribute.parse_args()?)?,
            [_, second, ..] => {
                return Err(Error::new_spanned(
                    second,
                    "a method has one `#[cache]`; for more keys, write `#[cache(evict, key = a, key = b)]`",
                ));
            }
        }
        Ok(method)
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

    pub(crate) fn argument(&self, name: &str) -> Option<&Type> {
        self.arguments.iter().find(|(argument, _)| argument == name).map(|(_, kind)| kind)
    }

    pub(crate) fn output(&self) -> Type {
        match &self.signature.output {
            syn::ReturnType::Type(_, output) => (**output).clone(),
            syn::ReturnType::Default => syn::parse_quote_spanned!(self.name().span()=> ()),
        }
    }

    fn apply(
        &mut self,
        CacheAttribute { word, role, keys, tags, only_tags, loading }: CacheAttribute,
    ) -> Result<()> {
        (self.role, self.tags, self.only_tags, self.loading) = (role, tags, only_tags, loading);
        self.keys = keys.into_iter().map(Key::written).collect();
        let keyed = self.is_read() || self.is_write();
        if keyed || matches!(self.role, Role::Join(_)) {
            self.check_signature()?;
        }
        self.check_tags(&word)?;
        self.check_loading()?;
        let evicts_tags = matches!(self.role, Role::Evict(_)) && !self.tags.is_empty();
        if keyed && self.keys.is_empty() && !evicts_tags {
            let each = self.each();
            let names = self.arguments.iter().map(|(name, _)| {
                each.filter(|each| each.collection == *name).map_or(name, |each| &each.item)
            });
            self.keys = vec![Key::of_arguments(names, &word)];
        }
        match (&self.role, &self.keys[..], &self.default_body) {
            (_, [key, ..], _) if !keyed => {
                Err(Error::new_spanned(&key.origin, format!("`{word}` has no key; remove it")))
            }
            (Role::Get | Role::GetMany(_), [_, key, ..], _) => Err(Error::new_spanned(
                &key.origin,
                "a read has one key; for several parts, write a tuple: `key = (a, b)`",
            )),
            (Role::Join(_), _, Some(body)) => Err(Error::new_spanned(
                body,
                "`join` writes this method's body; end the signature with `;`",
            )),
            (Role::Compose, _, None) => Err(Error::new(
                word.span(),
                "`compose` runs the method's default body on the wrapper; give it one",
            )),
            _ => self.check_variables(),
        }
    }

    fn check_tags(&self, word: &Ident) -> Result<()> {
        let is_evict = matches!(self.role, Role::Evict(_));
        if self.only_tags && !(is_evict && self.keys.is_empty() && !self.tags.is_empty()) {
            return Err(Error::new(
                word.span(),
                "`only_tags` is for an `evict` that has a `tag` and no `key`",
            ));
        }
        for tag in &self.tags {
            if !self.is_read() && !self.is_write() {
                return Err(Error::new(
                    tag.kind.span(),
                    format!("`{word}` has no tags; remove it"),
                ));
            }
            let Some(result) = self.result_in_tag(tag).filter(|_| !is_evict) else { continue };
            if self.is_write() {
                return Err(Error::new(
                    result.span(),
                    "a tag from the result cannot be fenced; write `evict` instead of `put`",
                ));
            }
            let mut names = self
                .arguments
                .iter()
                .map(|(name, _)| name)
                .chain(self.each().map(|each| &each.item));
            if let Some(name) = names.find_map(|name| tag.mention(&name.to_string())) {
                return Err(Error::new(
                    name.span(),
                    "a read's tag comes from the arguments or from `result`, not from both; take this from `result` too",
                ));
            }
        }
        Ok(())
    }

    fn check_loading(&self) -> Result<()> {
        if let Some(word) = self.loading.word.as_ref().filter(|_| !self.is_read()) {
            return Err(Error::new(
                word.span(),
                format!("`{word}` is for `get` and `get_many`; remove it"),
            ));
        }
        match self.arguments.iter().find_map(|(name, _)| self.loading.mention(&name.to_string())) {
            Some(name) => Err(Error::new(
                name.span(),
                "`ttl` and `unless` see only `result`, which is the value that was loaded",
            )),
            None => Ok(()),
        }
    }

    fn check_signature(&self) -> Result<()> {
        let Signature { asyncness, generics, fn_token, .. } = &self.signature;
        if generics.lifetimes().any(|parameter| parameter.lifetime.ident == "async_trait") {
            return Err(Error::new(self.name().span(), "put `#[cocache]` above `#[async_trait]`"));
        }
        if asyncness.is_none() {
            return Err(Error::new(
                fn_token.span(),
                "a cached method waits for the cache; write `async fn`",
            ));
        }
        match self.signature.receiver() {
            Some(receiver) if receiver.reference.is_some() && receiver.mutability.is_none() => {
                Ok(())
            }
            receiver => Err(Error::new_spanned(
                receiver.map_or_else(|| self.name().to_token_stream(), ToTokens::to_token_stream),
                "a cached method takes `&self`",
            )),
        }
    }

    fn check_variables(&self) -> Result<()> {
        if let Some(Each { item, collection }) = self.each() {
            if self.argument(&collection.to_string()).is_none()
                && !(self.is_write() && collection == RESULT)
            {
                return Err(Error::new(
                    collection.span(),
                    format!(
                        "`{}` has no argument `{collection}`; name the one that holds the ids",
                        self.name()
                    ),
                ));
            }
            if self.keys.iter().all(|key| self.each_of(key).is_none())
                && self.tags.iter().all(|tag| self.each_of_tag(tag).is_none() || self.is_read())
            {
                return Err(Error::new(
                    item.span(),
                    format!("no key uses `{item}`; write `key = {item}`, or a key that holds it"),
                ));
            }
        }
        match self.keys.iter().find_map(|key| self.result_in(key)) {
            Some(result) if self.is_read() => Err(Error::new(
                result.span(),
                "a read needs its key before it has a result; use the arguments",
            )),
            Some(result) if matches!(self.role, Role::Put) => Err(Error::new(
                result.span(),
                "a key from the result cannot be fenced, so its value cannot be cached; write `evict` instead of `put`",
            )),
            _ => Ok(()),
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
