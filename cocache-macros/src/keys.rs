//! Key expressions.

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Expr, ExprLit, Ident, Lit, LitStr, Member, spanned::Spanned};

/// The variable by which a write's key refers to what the write returned.
pub(crate) const RESULT: &str = "result";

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

/// How much of a variable goes into a key, from least to most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Use {
    /// Some field, getter or slice of it, or nothing.
    Part,
    /// `.0`, which is all of it only if it has no other field.
    FirstField,
    Whole,
}

pub(crate) struct Key {
    pub(crate) parts: Vec<Expr>,
    /// What stands before the parts, in a repository with tenants.
    pub(crate) tenant: Option<Expr>,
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
        Self { parts, tenant: None, explicit: true, origin }
    }

    pub(crate) fn of_arguments<'a>(names: impl Iterator<Item = &'a Ident>, word: &Ident) -> Self {
        Self {
            parts: names.map(|name| syn::parse_quote!(#name)).collect(),
            tenant: None,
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

    pub(crate) fn all_parts(&self) -> impl Iterator<Item = &Expr> {
        self.tenant.iter().chain(&self.parts)
    }

    /// The use of the variable `name` in it, if there is one.
    pub(crate) fn mention(&self, name: &str) -> Option<Ident> {
        self.all_parts().find_map(|part| find_variable(part.to_token_stream(), name))
    }

    /// The same, apart from a tenant that is worked out from the variable, as in `tx.org` or `org_of(user)`.
    pub(crate) fn holds(&self, name: &str) -> Option<Ident> {
        self.own_parts().find_map(|part| find_variable(part.to_token_stream(), name))
    }

    fn own_parts(&self) -> impl Iterator<Item = &Expr> {
        self.tenant.iter().filter(|tenant| variable_of(tenant).is_some()).chain(&self.parts)
    }

    /// How much it holds of the variable `name`.
    pub(crate) fn use_of(&self, name: &str) -> Use {
        let uses = self.own_parts().map(|part| use_in(part.to_token_stream(), name));
        uses.max().unwrap_or(Use::Part)
    }

    pub(crate) fn text(&self) -> String {
        let parts: Vec<_> =
            self.parts.iter().map(|part| part.to_token_stream().to_string()).collect();
        if let [only] = &parts[..] { only.clone() } else { format!("({})", parts.join(", ")) }
    }
}

/// An expression that borrows a key of these `parts`, under the `tenant` if there is one.
pub(crate) fn borrowed(
    tenant: Option<&Expr>,
    parts: &[Expr],
    support: &TokenStream,
) -> TokenStream {
    let borrow = |part: &Expr| {
        at(part.span(), &quote!(#support::part), &quote_spanned!(part.span()=> &#part))
    };
    let mut all: Vec<_> = tenant.into_iter().chain(parts).map(borrow).collect();
    // A tenant is always followed by a `:`, which is how a clear finds its keys.
    all.extend(tenant.filter(|_| parts.is_empty()).map(|_| quote!(())));
    if let [only] = &all[..] { quote!(&#only) } else { quote!(&(#(#all),*)) }
}

/// An expression for the type of `part`, without what makes no difference to its text.
pub(crate) fn shape(part: &Expr, support: &TokenStream) -> TokenStream {
    let whole = at(part.span(), &quote!(#support::Shape::of), &quote!(&#part));
    quote_spanned!(part.span()=> #whole.peel().peel().peel())
}

/// The call `function(arguments)`, whose errors point at `span`.
pub(crate) fn at(span: Span, function: &TokenStream, arguments: &TokenStream) -> TokenStream {
    let function = function.clone().into_iter().map(|mut token| {
        token.set_span(token.span().located_at(span));
        token
    });
    quote_spanned!(span=> #(#function)*(#arguments))
}

/// A variable for each part, which the user's code cannot name, and whose errors point at that part.
pub(crate) fn variables_for<'a>(parts: impl IntoIterator<Item = &'a Expr>) -> Vec<Ident> {
    let name = |(position, part): (usize, &Expr)| {
        Ident::new(&format!("part{position}"), Span::mixed_site().located_at(part.span()))
    };
    parts.into_iter().enumerate().map(name).collect()
}

pub(crate) fn find_variable(tokens: TokenStream, name: &str) -> Option<Ident> {
    let mut after_dot = false;
    tokens.into_iter().find_map(|token| {
        let is_field = std::mem::replace(&mut after_dot, is_dot(&token));
        match token {
            TokenTree::Ident(ident) if ident == name && !is_field => Some(ident),
            TokenTree::Group(group) => find_variable(group.stream(), name),
            _ => None,
        }
    })
}

fn use_in(tokens: TokenStream, name: &str) -> Use {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let uses = tokens.iter().enumerate().map(|(at, token)| match token {
        TokenTree::Group(group) => use_in(group.stream(), name),
        TokenTree::Ident(ident) if ident == name && !tokens[..at].last().is_some_and(is_dot) => {
            match &tokens[at + 1..] {
                [dot, first, rest @ ..] if is_dot(dot) && first.to_string() == "0" => {
                    use_after(rest).min(Use::FirstField)
                }
                rest => use_after(rest),
            }
        }
        _ => Use::Part,
    });
    uses.max().unwrap_or(Use::Part)
}

/// How much of a value is left by the fields, calls and indexes that `tokens` begin with.
fn use_after(tokens: &[TokenTree]) -> Use {
    match tokens {
        [dot, member, rest @ ..] if is_dot(dot) => {
            if keeps_all(&member.to_string()) {
                use_after(rest)
            } else {
                Use::Part
            }
        }
        [TokenTree::Group(group), rest @ ..] => match group.delimiter() {
            Delimiter::Bracket if group.stream().to_string() != ".." => Use::Part,
            _ => use_after(rest),
        },
        _ => Use::Whole,
    }
}

fn is_dot(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == '.')
}

fn keeps_all(method: &str) -> bool {
    NORMALISERS.contains(&method) || CONVERSIONS.contains(&method)
}

/// The variable that `part` is, perhaps borrowed, converted or taken out of its newtype.
pub(crate) fn variable_of(part: &Expr) -> Option<&Ident> {
    match part {
        Expr::Path(path) => path.path.get_ident(),
        Expr::Field(field) if field.member == Member::from(0) => variable_of(&field.base),
        Expr::MethodCall(call) if keeps_all(&call.method.to_string()) => {
            variable_of(&call.receiver)
        }
        Expr::Paren(inner) => variable_of(&inner.expr),
        Expr::Reference(inner) => variable_of(&inner.expr),
        Expr::Unary(inner) => variable_of(&inner.expr),
        _ => None,
    }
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
            if keeps_all(&method) { name_of(&call.receiver) } else { Some(method) }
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
