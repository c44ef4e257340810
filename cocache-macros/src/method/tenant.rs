//! Where a method finds its tenant.

use quote::{ToTokens, quote};
use syn::{Error, Expr, Ident, Result};

use super::Method;
use crate::{
    attribute::Role,
    keys::{RESULT, find_variable, normalisers_in, variable_of},
    paths::{has_word, replace_word},
    tags::TagExpr,
};

impl Method {
    /// The expression for this method's tenant, in a repository that has `declared` one.
    pub(super) fn find_tenant(&self, declared: Option<&Expr>) -> Result<Option<Expr>> {
        let needs_one = self.is_read() || self.is_write() || matches!(self.role, Role::Join(_));
        let Some(declared) = declared.filter(|_| needs_one) else {
            let fault = "`tenant` is for a cached method of a repository that has one: write `tenant = ...` in `#[cocache]`";
            return self
                .tenant
                .as_ref()
                .map_or(Ok(None), |own| Err(Error::new_spanned(own, fault)));
        };
        if has_word(declared, "self") {
            if let Some(own) = &self.tenant {
                return Err(Error::new_spanned(
                    own,
                    "this repository has its tenant in `self`; remove this",
                ));
            }
            let this = self.signature.receiver().map(|receiver| receiver.self_token);
            return syn::parse2(replace_word(declared, "self", &quote!(#this.inner))).map(Some);
        }
        let tenant = self.tenant.as_ref().unwrap_or(declared);
        let uses = |name: &str| find_variable(tenant.to_token_stream(), name).is_some();
        let from_argument = self.arguments.iter().any(|(name, _)| uses(&name.to_string()));
        let is_late = (uses(RESULT) && self.argument(RESULT).is_none())
            || self.each().is_some_and(|each| uses(&each.item.to_string()));
        if !from_argument || is_late {
            let fault = format!(
                "`{}` has no tenant, so it could reach another's entries; give it the argument that `{}` is taken from, or say which argument has it: `tenant = user.org`",
                self.name(),
                declared.to_token_stream()
            );
            let own = self.tenant.as_ref().map(ToTokens::to_token_stream);
            return Err(Error::new_spanned(
                own.unwrap_or_else(|| self.name().to_token_stream()),
                fault,
            ));
        }
        if let Some(item) =
            self.tags.iter().filter_map(TagExpr::item).find(|it| uses(&it.to_string()))
        {
            return Err(Error::new(
                item.span(),
                "this name would hide the tenant from the tag; choose another",
            ));
        }
        if normalisers_in(tenant) != normalisers_in(declared) {
            let fault = format!(
                "the repository's tenant is `{}`, which may be spelled differently; make the same calls in both, or call a function that changes no spelling by its path: `crate::org_of(user)`",
                declared.to_token_stream()
            );
            return Err(Error::new_spanned(tenant, fault));
        }
        Ok(Some(tenant.clone()))
    }

    /// Puts the tenant before each key. A write's tag of a declared kind may need it after the call too.
    pub(super) fn give_tenant_to_keys(&mut self) -> Result<()> {
        let Some(tenant) = &self.tenant else { return Ok(()) };
        let (text, is_write) = (tenant.to_token_stream().to_string(), self.is_write());
        for key in &mut self.keys {
            if let Some(part) = key.parts.iter().find(|it| it.to_token_stream().to_string() == text)
            {
                let fault = "the tenant is the first part of every key already; remove it here";
                return Err(Error::new_spanned(part, fault));
            }
            let mut arguments = key.parts.iter().filter(|_| !key.explicit).filter_map(variable_of);
            let gives_tenant = |name: &&Ident| {
                find_variable(tenant.to_token_stream(), &name.to_string()).is_some()
            };
            if let Some(name) = arguments.find(gives_tenant) {
                let fault = format!(
                    "the tenant is worked out from `{name}`; write `ignore({name})` if nothing else of it matters, and otherwise a `key` that has it"
                );
                return Err(Error::new(name.span(), fault));
            }
            key.tenant = Some(tenant.clone());
        }
        for tag in self.tags.iter_mut().filter(|tag| is_write && tag.declared.is_some()) {
            tag.value.tenant = Some(tenant.clone());
        }
        Ok(())
    }
}
