//! The bodies of the generated methods.

mod key;
mod reads;
mod writes;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{GenericParam, Ident, Type};

use crate::{
    attribute::{InTransaction, Role},
    caches::Cache,
    forms::Form,
    method::Method,
    paths::has_word,
    wrapper::Wrapper,
};

impl Method {
    /// `&self.cache`, with this method's own `self`.
    fn borrow(&self, Cache { field, .. }: &Cache) -> TokenStream {
        let this = self.signature.receiver().map(|receiver| receiver.self_token);
        quote!(&#this.#field)
    }
}

impl Wrapper<'_> {
    /// `None` for a method that has its body from the user or from [`join`](Self::join).
    pub(crate) fn body(&self, method: &Method) -> Option<TokenStream> {
        let checks = method
            .tags
            .iter()
            .filter_map(|tag| tag.check_tenant(method.tenant.as_ref(), &self.support));
        let checks = checks.chain(self.check_tenant(method));
        let checked = |body: TokenStream| Some(quote!(#(#checks)* #body));
        match &method.role {
            Role::Get => checked(self.get(method)),
            Role::GetMany(each) => checked(self.get_many(method, each)),
            Role::Evict(_) | Role::Put => checked(self.write(method)),
            Role::Forward => {
                let call = self.call(method, |name, _| quote!(#name));
                let wait = method.signature.asyncness.map(|_| quote!(.await));
                let is_unsafe = method.signature.unsafety.is_some();
                Some(if is_unsafe { quote!(unsafe { #call #wait }) } else { quote!(#call #wait) })
            }
            Role::Join(_) | Role::Compose => None,
        }
    }

    /// An expression for what the method runs its statements on. `None` if no argument could tell.
    fn handle(&self, method: &Method) -> Option<TokenStream> {
        let support = &self.support;
        let ask = self.options.in_transaction.as_ref().zip(method.connection());
        match (&method.in_transaction, ask) {
            (Some(InTransaction { condition: Some(condition), .. }), _) => {
                Some(quote!(#support::Handle::known(#condition)))
            }
            (Some(_), _) => Some(quote!(#support::Handle::Transaction)),
            (None, Some((ask, connection))) => {
                Some(quote!(#support::Handle::known((#ask)(&mut *#connection))))
            }
            (None, None) => {
                let of = |name| {
                    let is_declared =
                        method.skipped.contains(name) || method.looks_like_handle(name);
                    let known = quote!({
                        static KNOWN: ::std::sync::OnceLock<&str> = ::std::sync::OnceLock::new();
                        &KNOWN
                    });
                    quote!(#support::Handle::of(&#name, #is_declared, #known))
                };
                let worst = |one, other| quote!(::core::cmp::max(#one, #other));
                method.unnamed_arguments().map(of).reduce(worst)
            }
        }
    }

    /// The call of the inner value's method, or of the free function.
    fn call(
        &self,
        method: &Method,
        argument: impl Fn(&Ident, &Type) -> TokenStream,
    ) -> TokenStream {
        let (support, call) = (&self.support, self.call_on(method, None, argument));
        // A read is boxed as a whole. Only a trait's futures are sure to be `Send`.
        let is_awaited_here = !method.is_read() && method.signature.asyncness.is_some();
        let is_generic = method.signature.generics.type_params().next().is_some()
            || method.arguments.iter().any(|(_, kind)| has_word(kind, "impl"));
        if is_awaited_here && is_generic && matches!(self.form, Form::Trait(_)) {
            return quote!(#support::boxed(#call));
        }
        call
    }

    /// The same, on the variable `copy` if there is one.
    fn call_on(
        &self,
        method: &Method,
        copy: Option<&Ident>,
        argument: impl Fn(&Ident, &Type) -> TokenStream,
    ) -> TokenStream {
        let (inner, name) = (&self.inner, method.name());
        let function = match self.form {
            Form::Trait(item) => {
                let implemented = Self::trait_path(item);
                quote!(<#inner as #implemented>::#name)
            }
            Form::Impl(..) => quote!(<#inner>::#name),
            // An argument of the same name hides the function.
            _ if method.arguments.iter().any(|(argument, _)| argument == name) => {
                quote!(self::#name)
            }
            Form::Function(_) | Form::Module(_) => quote!(#name),
        };
        let receiver =
            method.signature.receiver().filter(|_| !method.is_function).map(|receiver| {
                let (this, mutability) = (receiver.self_token, receiver.mutability);
                match (copy, &receiver.reference) {
                    (Some(copy), _) => quote!(&#copy),
                    (None, Some((and, _))) => quote!(#and #mutability #this.inner),
                    (None, None) => quote!(#this.inner),
                }
            });
        let arguments = method.arguments.iter().map(|(name, kind)| argument(name, kind));
        let arguments = receiver.into_iter().chain(arguments);
        let generics =
            method.signature.generics.params.iter().filter_map(|parameter| match parameter {
                GenericParam::Type(parameter) => Some(&parameter.ident),
                GenericParam::Const(parameter) => Some(&parameter.ident),
                GenericParam::Lifetime(_) => None,
            });
        quote!(#function::<#(#generics),*>(#(#arguments),*))
    }
}
