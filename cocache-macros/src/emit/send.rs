//! Rewrites a trait's `async fn`s to return `Send` futures. Implementors still write `async fn`.

use quote::quote;
use syn::{
    ItemTrait, Lifetime, ParenthesizedGenericArguments, ReturnType, TraitItem, TraitItemFn,
    TypeBareFn, TypeImplTrait, TypeReference, parse_quote,
    visit_mut::{self, VisitMut},
};

pub(super) fn promise_send(item: &mut ItemTrait) {
    for member in &mut item.items {
        if let TraitItem::Fn(function) = member
            && function.sig.asyncness.take().is_some()
        {
            rewrite(function);
        }
    }
}

fn rewrite(TraitItemFn { attrs, sig, default, .. }: &mut TraitItemFn) {
    let output = match &sig.output {
        ReturnType::Type(_, output) => quote!(#output),
        ReturnType::Default => quote!(()),
    };
    sig.output =
        parse_quote!(-> impl ::core::future::Future<Output = #output> + ::core::marker::Send);
    let mut lifetimes = NameLifetimes::default();
    sig.inputs.iter_mut().for_each(|input| lifetimes.visit_fn_arg_mut(input));
    let place = sig.generics.lifetimes().count();
    for lifetime in lifetimes.named.into_iter().rev() {
        sig.generics.params.insert(place, parse_quote!(#lifetime));
    }
    if let Some(body) = default {
        *body = parse_quote!({ async move #body });
        attrs.push(parse_quote!(#[allow(clippy::manual_async_fn)]));
    }
}

/// Only an `async fn` may leave a lifetime in an `impl Trait` argument unnamed, as sqlx's
/// `impl PgExecutor<'_>` does.
#[derive(Default)]
struct NameLifetimes {
    in_impl_trait: bool,
    named: Vec<Lifetime>,
}

impl VisitMut for NameLifetimes {
    fn visit_type_impl_trait_mut(&mut self, bounds: &mut TypeImplTrait) {
        let outer = std::mem::replace(&mut self.in_impl_trait, true);
        visit_mut::visit_type_impl_trait_mut(self, bounds);
        self.in_impl_trait = outer;
    }

    fn visit_type_reference_mut(&mut self, reference: &mut TypeReference) {
        if self.in_impl_trait {
            reference.lifetime.get_or_insert_with(|| parse_quote!('_));
        }
        visit_mut::visit_type_reference_mut(self, reference);
    }

    fn visit_lifetime_mut(&mut self, lifetime: &mut Lifetime) {
        if self.in_impl_trait && lifetime.ident == "_" {
            *lifetime = Lifetime::new(&format!("'cocache{}", self.named.len()), lifetime.span());
            self.named.push(lifetime.clone());
        }
    }

    // In `Fn(&T)` and `fn(&T)`, an unnamed lifetime stands for all.
    fn visit_parenthesized_generic_arguments_mut(&mut self, _: &mut ParenthesizedGenericArguments) {
    }

    fn visit_type_bare_fn_mut(&mut self, _: &mut TypeBareFn) {}
}
