//! The mistakes that show in one method alone.

use quote::ToTokens;
use syn::{Error, Ident, Result, Signature, spanned::Spanned};

use super::Method;
use crate::{
    attribute::{Each, Role},
    keys::{RESULT, Use},
    paths::has_word,
};

/// An error at `tokens`, if they are there.
fn refuse(tokens: Option<impl ToTokens>, fault: &str) -> Result<()> {
    tokens.map_or(Ok(()), |tokens| Err(Error::new_spanned(tokens, fault)))
}

/// The message for a key that has only a part of `variable`, which is `argument` or an item of it.
pub(crate) fn only_a_part(argument: &Ident, variable: &Ident) -> String {
    format!(
        "the key takes `{variable}` apart, so callers that differ in what it leaves out would share one entry; derive `CacheKey` for its type and use all of it, or write `ignore({argument})` if the key has all of it that changes the result"
    )
}

impl Method {
    pub(super) fn check_options(&self, word: &Ident) -> Result<()> {
        refuse(
            self.signature.receiver().filter(|receiver| receiver.colon_token.is_some()),
            "the wrapper cannot pass this receiver on; write `&self`",
        )?;
        let is_keyed = self.is_read() || self.is_write();
        if is_keyed || matches!(self.role, Role::Join(_)) {
            self.check_signature()?;
        }
        self.check_tags(word)?;
        self.check_loading()?;
        refuse(
            self.value.as_ref().filter(|_| !self.is_read()),
            "`value` is for reads; a write reaches that read's cache by its family: `key = (\"list\", team)`",
        )?;
        refuse(
            self.by
                .as_ref()
                .map(|by| &by.origin)
                .filter(|_| !matches!(self.role, Role::GetMany(_))),
            "`by` is for `get_many`; remove it",
        )?;
        refuse(
            self.by.as_ref().filter(|by| by.mention(RESULT).is_none()).map(|by| &by.origin),
            "`by` takes a row's id from `result`, which is the row: `by = result.id`",
        )?;
        let always = self.in_transaction.as_ref().filter(|it| it.condition.is_none() || !is_keyed);
        refuse(
            always.filter(|_| !self.is_write()).map(|it| &it.word),
            "`in_transaction` is for writes; a read that always runs in a transaction is never cached, so remove its `#[cache]`",
        )?;
        refuse(
            self.not_found.as_ref().filter(|_| !matches!(self.role, Role::Get)),
            "`not_found` is for `get`; remove it",
        )?;
        refuse(
            self.rolled_back.as_ref().filter(|_| !self.is_write()),
            "`rolled_back` is for writes; remove it",
        )?;
        refuse(
            self.leaves.first().filter(|_| !self.is_write()),
            "`leaves` is for writes; remove it",
        )?;
        refuse(
            Some(word).filter(|_| !self.clears.is_empty() && !self.is_write()),
            "`clear` is for writes; remove it",
        )?;
        refuse(
            self.skipped.first().filter(|_| !is_keyed),
            &format!("`{word}` has no key; remove `skip`"),
        )?;
        refuse(
            self.ignored.first().filter(|_| !is_keyed),
            &format!("`{word}` has no key; remove `ignore`"),
        )
    }

    pub(super) fn check_keys(&self, word: &Ident) -> Result<()> {
        match (&self.role, &self.keys[..], &self.body) {
            (_, [key, ..], _) if !self.is_read() && !self.is_write() => {
                Err(Error::new_spanned(&key.origin, format!("`{word}` has no key; remove it")))
            }
            (Role::Get | Role::GetMany(_), [_, key, ..], _) => Err(Error::new_spanned(
                &key.origin,
                "a read has one key; for several parts, write a tuple: `key = (a, b)`",
            )),
            (Role::Join(_) | Role::Compose, ..) if self.is_function => {
                Err(Error::new(word.span(), format!("`{word}` is for a method that takes `&self`")))
            }
            (Role::Join(_), _, Some(body)) => Err(Error::new_spanned(
                body,
                "`join` writes this method's body; end the signature with `;`",
            )),
            (Role::Compose, _, None) => Err(Error::new(
                word.span(),
                "`compose` runs the method's default body on the wrapper; give it one",
            )),
            _ => {
                self.check_variables()?;
                self.check_left_out()?;
                self.check_whole_key()?;
                self.check_family()
            }
        }
    }

    fn check_left_out(&self) -> Result<()> {
        for name in self.skipped.iter().chain(&self.ignored) {
            refuse(
                Some(name).filter(|_| self.argument(&name.to_string()).is_none()),
                &format!("`{}` has no argument `{name}`", self.name()),
            )?;
        }
        for name in &self.skipped {
            refuse(
                self.keys.iter().find_map(|key| key.holds(&name.to_string())),
                &format!("`{name}` is skipped, and so no part of the key; remove it here or there"),
            )?;
            refuse(
                Some(name).filter(|_| self.is_read() && !self.looks_like_handle(name)),
                &format!(
                    "`skip` is for a pool, a connection or a transaction; if `{name}` holds a tenant, a user or anything else that selects the result, put that in the key, or one caller gets another's value; if it never changes the result, write `ignore({name})`"
                ),
            )?;
        }
        Ok(())
    }

    /// Each argument that selects a read's result, with the variable by which its key refers to it:
    /// the argument itself, or one of its items.
    pub(crate) fn selectors(&self) -> impl Iterator<Item = (&Ident, &Ident)> {
        let arguments = self.arguments.iter().map(|(argument, _)| argument);
        arguments.filter(|argument| self.is_read() && !self.leaves_out(argument)).map(|argument| {
            let each = self.each().filter(|each| each.collection == *argument);
            (argument, each.map_or(argument, |each| &each.item))
        })
    }

    /// A read has to account for all of each argument, since what is forgotten may be a tenant's id.
    fn check_whole_key(&self) -> Result<()> {
        let Some(key) = self.keys.first() else { return Ok(()) };
        for (argument, variable) in self.selectors() {
            let name = variable.to_string();
            // The compiler checks that `.0` is the only field, but only of a type that can be named.
            let kind = self.argument(&argument.to_string());
            let enough = if has_word(&kind, "impl") { Use::Whole } else { Use::FirstField };
            refuse(
                Some(argument).filter(|_| key.mention(&name).is_none()),
                &format!(
                    "`{argument}` is not in the key, so callers that differ in it would share one entry; if the result depends on it, add it to `key`, and otherwise write `{}({argument})`",
                    if self.looks_like_handle(argument) { "skip" } else { "ignore" }
                ),
            )?;
            refuse(
                key.mention(&name).filter(|_| key.use_of(&name) < enough),
                &only_a_part(argument, variable),
            )?;
        }
        Ok(())
    }

    /// The family becomes part of a method's name.
    fn check_family(&self) -> Result<()> {
        let family = self.keys.first().and_then(|key| key.family_literal());
        let is_name = |family: &str| syn::parse_str::<Ident>(&format!("{family}_cache")).is_ok();
        refuse(
            family.filter(|family| self.value.is_some() && !is_name(&family.value())),
            "a family with a cache of its own is named like a variable; write a word such as \"list\"",
        )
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
