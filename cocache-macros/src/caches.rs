//! The caches of one repository: its own, and one for each family of keys that has another `value`.

use quote::format_ident;
use syn::{Ident, Type};

use crate::{keys::Key, method::Method};

pub(crate) struct Cache {
    /// `None` for the repository's own.
    pub(crate) family: Option<String>,
    /// The wrapper's field, and its accessor.
    pub(crate) field: Ident,
    pub(crate) value: Type,
}

impl Cache {
    /// The repository's own comes first.
    pub(crate) fn all(value: &Type, methods: &[Method]) -> Vec<Self> {
        let own = Self { family: None, field: format_ident!("cache"), value: value.clone() };
        let mut caches = vec![own];
        for method in methods {
            if let Some((value, family)) = method.value.clone().zip(method.family())
                && caches.iter().all(|cache| cache.family.as_ref() != Some(&family))
            {
                let field = format_ident!("{family}_cache");
                caches.push(Self { family: Some(family), field, value });
            }
        }
        caches
    }

    /// The one of `caches` that holds `key`.
    pub(crate) fn of<'c>(caches: &'c [Self], key: &Key) -> &'c Self {
        let family = key.family();
        caches.iter().find(|cache| cache.family == family).unwrap_or(&caches[0])
    }

    pub(crate) fn is_cleared_by(&self, method: &Method) -> bool {
        method.clears.iter().any(|clear| {
            clear.as_ref().is_none_or(|family| self.family.as_ref() == Some(&family.value()))
        })
    }
}
