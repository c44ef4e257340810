//! `{tenant}:{id}`, and the key that it makes of a row.

use std::{iter::Peekable, str::Chars};

use cocache_core::CacheKey;

#[derive(Clone)]
pub(crate) struct Template {
    text: String,
    /// More than one make a tuple.
    parts: Vec<Vec<Piece>>,
}

#[derive(Clone)]
enum Piece {
    Text(char),
    /// By its position among the rule's columns.
    Column(usize),
    Optional(usize),
}

impl Template {
    /// Also gives the columns that it names. The error completes "the template ...".
    pub(super) fn parse(text: &str) -> Result<(Self, Vec<String>), &'static str> {
        let (mut parts, mut part, mut columns) = (Vec::new(), Vec::new(), Vec::new());
        let mut rest = text.chars().peekable();
        while let Some(character) = rest.next() {
            match character {
                ':' => parts.push(std::mem::take(&mut part)),
                '\\' => part.push(Piece::Text(rest.next().ok_or("ends in `\\`")?)),
                '$' if rest.peek() == Some(&'{') => {
                    return Err(
                        "has a `$` before its braces; write `{id}`, or `\\$` for the character",
                    );
                }
                '}' => return Err("has a `}` that closes nothing; write `\\}` for the character"),
                '{' => {
                    columns.push(column(&mut rest)?);
                    let piece = if rest.next_if_eq(&'?').is_some() {
                        Piece::Optional
                    } else {
                        Piece::Column
                    };
                    part.push(piece(columns.len() - 1));
                    rest.next_if_eq(&'}').ok_or("needs a `}` after its column; put a name with other signs in double quotes")?;
                }
                other => part.push(Piece::Text(other)),
            }
        }
        parts.push(part);
        Ok((Self { text: text.to_owned(), parts }, columns))
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(super) fn parts(&self) -> usize {
        if self.text.is_empty() { 0 } else { self.parts.len() }
    }

    /// `None` if a column that is not optional is NULL.
    pub(super) fn render(&self, values: &[Option<&str>]) -> Option<String> {
        let (last, others) = self.parts.split_last()?;
        let mut key = String::new();
        for part in others {
            // A pair with nothing in second place is an escaped part and its separator.
            (render_part(part, values)?, ()).write_key(&mut key);
        }
        let last = render_part(last, values)?;
        if others.is_empty() {
            return Some(last);
        }
        (last, ()).write_key(&mut key);
        key.pop();
        Some(key)
    }
}

fn render_part(pieces: &[Piece], values: &[Option<&str>]) -> Option<String> {
    let mut text = String::new();
    for piece in pieces {
        match *piece {
            Piece::Text(character) => text.push(character),
            Piece::Column(position) => text.push_str(values[position]?),
            Piece::Optional(position) => values[position].write_key(&mut text),
        }
    }
    Some(text)
}

/// A name as SQL reads it: in lower case, unless it is in double quotes.
fn column(rest: &mut Peekable<Chars<'_>>) -> Result<String, &'static str> {
    let mut name = String::new();
    if rest.next_if_eq(&'"').is_some() {
        loop {
            match rest.next().ok_or("has a `\"` that is never closed")? {
                '"' if rest.next_if_eq(&'"').is_none() => break,
                character => name.push(character),
            }
        }
    } else {
        let is_in_name = |c: &char| c.is_alphanumeric() || matches!(c, '_' | '$');
        name.extend(
            std::iter::from_fn(|| rest.next_if(is_in_name)).map(|c| c.to_ascii_lowercase()),
        );
    }
    if name.is_empty() { Err("has braces without a column; write `{id}`") } else { Ok(name) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_gives_the_text_of_its_rust_key() {
        for (template, values, key) in [
            ("", &[][..], Some("")),
            ("{id}", &[Some("a:b")], Some("a:b")),
            ("{a}:{b}", &[Some(r"x:\"), Some("y:")], Some(r"x\:\\:y\:")),
            ("email:user-{ID}", &[Some("7")], Some("email:user-7")),
            (r"a\:\{{id}\}", &[Some("7")], Some("a:{7}")),
            ("{a?}:{b?}", &[None, Some("")], Some("-:+")),
            ("{a}:{b}", &[Some("1"), None], None),
        ] {
            assert_eq!(
                Template::parse(template).unwrap().0.render(values).as_deref(),
                key,
                "{template}"
            );
        }
    }

    #[test]
    fn columns_are_named_as_in_sql() {
        assert_eq!(Template::parse(r#"{Größe}{"A ""b"":}"?}"#).unwrap().1, ["größe", r#"A "b":}"#]);
    }

    #[test]
    fn a_malformed_template_is_refused() {
        for template in ["{", "{}", "{id", "id}", "{a b}", "{\"a}", "a\\", "{a??}", "${id}"] {
            assert!(Template::parse(template).is_err(), "{template}");
        }
    }
}
