//! Key expressions.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Member, Type, spanned::Spanned};

/// Methods that give another spelling of their receiver, which reads and writes have to agree on.
const NORMALISERS: &[&str] = &[
    "to_ascii_lowercase",
    "to_ascii_uppercase",
    "to_lowercase",
    "to_uppercase",
    "trim",
    "trim_end",
    "trim_start",
];
/// Methods that give all of their receiver, in another type.
const CONVERSIONS: &[&str] = &[
    "as_deref",
    "as_ref",
    "as_str",
    "borrow",
    "clone",
    "cloned",
    "copied",
    "into",
    "join",
    "to_owned",
    "to_string",
    "to_vec",
];

pub(crate) struct Key {
    pub(crate) parts: Vec<Expr>,
    /// Whether the user wrote it, rather than leaving it to the arguments.
    pub(crate) explicit: bool,
    /// What an error about the whole key points at.
    pub(crate) origin: TokenStream,
}

impl Key {
    pub(crate) fn written(expr: Expr) -> Self {
        let origin = expr.to_token_stream();
        let parts = match expr {
            Expr::Tuple(tuple) => tuple.elems.into_iter().collect(),
            Expr::Paren(inner) => vec![*inner.expr],
            other => vec![other],
        };
        Self { parts, explicit: true, origin }
    }

    pub(crate) fn of_arguments<'a>(names: impl Iterator<Item = &'a Ident>, word: &Ident) -> Self {
        Self {
            parts: names.map(|name| syn::parse_quote!(#name)).collect(),
            explicit: false,
            origin: word.to_token_stream(),
        }
    }

    /// A string literal in first place, which sets one family of keys apart from the others.
    pub(crate) fn family_literal(&self) -> Option<&LitStr> {
        match self.parts.first()? {
            Expr::Lit(ExprLit { lit: Lit::Str(family), .. }) => Some(family),
            _ => None,
        }
    }

    pub(crate) fn family(&self) -> Option<String> {
        self.family_literal().map(LitStr::value)
    }

    /// The use of the variable `name` in it, if there is one.
    pub(crate) fn mention(&self, name: &str) -> Option<Ident> {
        self.parts.iter().find_map(|part| find_variable(part.to_token_stream(), name))
    }

    /// Whether it uses the variable `name`, of the type `kind`, and not only fields or getters of it.
    pub(crate) fn has_all_of(&self, name: &str, kind: &Type) -> bool {
        // A newtype's one field is all of it, and a tuple's first is not.
        let is_tuple = kind.to_token_stream().to_string().contains(',');
        self.parts.iter().any(|part| uses_all_of(part.to_token_stream(), name, !is_tuple))
    }

    pub(crate) fn text(&self) -> String {
        let parts: Vec<_> =
            self.parts.iter().map(|part| part.to_token_stream().to_string()).collect();
        if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(", ")) }
    }

    /// An expression that borrows the parts, from the position `first` on.
    pub(crate) fn borrowed(&self, first: usize, support: &TokenStream) -> TokenStream {
        let parts: Vec<_> = self.parts[first..]
            .iter()
            .map(|part| {
                at(part.span(), &quote!(#support::part), &quote_spanned!(part.span()=> &#part))
            })
            .collect();
        if let [only] = &parts[..] { quote!(&#only) } else { quote!(&(#(#parts),*)) }
    }
}

/// The call `function(arguments)`, whose errors point at `span`.
pub(crate) fn at(span: Span, function: &TokenStream, arguments: &TokenStream) -> TokenStream {
    let function = function.clone().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    quote_spanned!(span=> #(#function)*(#arguments))
}

pub(crate) fn find_variable(tokens: TokenStream, name: &str) -> Option<Ident> {
    let mut after_dot = false;
    tokens.into_iter().find_map(|token| {
        let is_field = std::mem::replace(
            &mut after_dot,
            matches!(&token, TokenTree::Punct(punct) if punct.as_char() == '.'),
        );
        match token {
            TokenTree::Ident(ident) if ident == name && !is_field => Some(ident),
            TokenTree::Group(group) => find_variable(group.stream(), name),
            _ => None,
        }
    })
}

fn uses_all_of(tokens: TokenStream, name: &str, may_be_newtype: bool) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is_dot =
        |at: usize| matches!(tokens.get(at), Some(TokenTree::Punct(it)) if it.as_char() == '.');
    tokens.iter().enumerate().any(|(at, token)| match token {
        TokenTree::Group(group) => uses_all_of(group.stream(), name, may_be_newtype),
        TokenTree::Ident(ident) if ident == name && !(at > 0 && is_dot(at - 1)) => {
            let member = tokens.get(at + 2).filter(|_| is_dot(at + 1)).map(ToString::to_string);
            member.as_deref().is_none_or(|member| {
                NORMALISERS.contains(&member)
                    || CONVERSIONS.contains(&member)
                    || (member == "0" && may_be_newtype)
            })
        }
        _ => false,
    })
}

/// What a part of a key is called: `id` for `id`, `&user.id` and `user.id.to_string()`.
pub(crate) fn name_of(part: &Expr) -> Option<String> {
    match part {
        Expr::Path(path) => Some(path.path.get_ident()?.to_string().trim_start_matches('_').into()),
        Expr::Field(field) => match &field.member {
            Member::Named(name) => Some(name.to_string()),
            Member::Unnamed(_) => name_of(&field.base),
        },
        Expr::MethodCall(call) => {
            let method = call.method.to_string();
            let keeps_all = NORMALISERS.contains(&&*method) || CONVERSIONS.contains(&&*method);
            if keeps_all { name_of(&call.receiver) } else { Some(method) }
        }
        Expr::Paren(inner) => name_of(&inner.expr),
        Expr::Reference(inner) => name_of(&inner.expr),
        Expr::Unary(inner) => name_of(&inner.expr),
        _ => None,
    }
}

/// What else a part may stand for: `team_id`, if it is `team.id` or `team`.
pub(crate) fn long_name_of(part: &Expr) -> Option<String> {
    match part {
        Expr::Field(field) if matches!(field.member, Member::Named(_)) => {
            Some(format!("{}_{}", name_of(&field.base)?, name_of(part)?))
        }
        Expr::Reference(inner) => long_name_of(&inner.expr),
        _ => Some(name_of(part)? + "_id"),
    }
}

/// The methods in a part of a key that change its spelling, and the function that makes it.
pub(crate) fn normalisers_in(part: &Expr) -> Vec<String> {
    let text = part.to_token_stream();
    let methods = NORMALISERS.iter().filter(|method| crate::paths::has_word(&text, method));
    methods.map(ToString::to_string).chain(function_of(part)).collect()
}

/// `normalize` for `normalize(email)`. A conversion such as `UserId(id)` or `u64::from(id)` is none.
fn function_of(part: &Expr) -> Option<String> {
    let Expr::Call(call) = part else { return None };
    let Expr::Path(function) = &*call.func else { return None };
    let name = function.path.get_ident()?.to_string();
    name.starts_with(char::is_lowercase).then_some(name)
}

/// A pattern that binds the variable `name` for the user's `expression`, if that uses it.
pub(crate) fn pattern_for(name: &str, expression: &Expr) -> TokenStream {
    let variable = find_variable(expression.to_token_stream(), name);
    variable.map_or_else(|| quote!(_), ToTokens::into_token_stream)
}
