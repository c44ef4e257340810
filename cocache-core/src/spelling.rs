//! Says what a misspelt name was probably meant to be.

/// The name that a slip of the hand would turn into `name`. The follower and the `cocache` program use it too.
pub fn likely<'n>(name: &str, known: impl Iterator<Item = &'n str>) -> Option<&'n str> {
    let distance = |other: &&str| strsim::osa_distance(&name.to_lowercase(), &other.to_lowercase());
    known.min_by_key(distance).filter(|other| distance(other) <= 1)
}

/// The end of a message that `name` is none of the `known` ones.
pub(crate) fn advice(name: &str, known: &[&str]) -> String {
    let partly =
        || known.iter().copied().filter(|other| other.contains(name) || name.contains(other));
    let nearest = || partly().min_by_key(|other| other.len().abs_diff(name.len()));
    match likely(name, known.iter().copied()).or_else(nearest) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "there are none".to_owned(),
        None => format!("there are `{}`", known.join("`, `")),
    }
}

/// The field into which serde gathers a struct's unknown settings, so that they can be refused with advice.
#[cfg(feature = "serde")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct NoOthers;

/// Fails if there are `others` beside the `known` settings of a struct. Their values are not quoted, since one
/// may be a password.
#[cfg(feature = "serde")]
#[expect(clippy::zero_sized_map_values, reason = "serde reads the names as the keys of a map")]
pub(crate) fn refuse_settings<'de, D: serde::Deserializer<'de>>(
    others: D,
    known: &[&str],
) -> Result<NoOthers, D::Error> {
    use serde::de::{Deserialize, Error, IgnoredAny};

    let others = std::collections::BTreeMap::<String, IgnoredAny>::deserialize(others)?;
    others.keys().next().map_or(Ok(NoOthers), |name| {
        let shown = name.escape_debug();
        Err(Error::custom(format!("unknown setting `{shown}`; {}", advice(name, known))))
    })
}
