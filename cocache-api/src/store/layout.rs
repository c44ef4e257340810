use std::collections::BTreeSet;

/// What is known of the text of a cache's keys. The default is that nothing is.
///
/// A key's *parts* are the pieces of its text between `:`s, such as the fields of a struct.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct KeyLayout {
    /// How many parts a key can have. Empty if that is not known, as for a string.
    pub parts: BTreeSet<usize>,
    /// The names of the parts, in their order, for each struct, variant or method that names them.
    pub names: BTreeSet<Vec<String>>,
}

impl KeyLayout {
    /// Keys that always have this many parts.
    pub fn with_parts(count: usize) -> Self {
        Self { parts: [count].into(), names: BTreeSet::new() }
    }

    /// Keys that are written as a tuple of `parts`. `names` has those that have a name.
    #[doc(hidden)]
    pub fn tuple(names: &[&str], parts: impl IntoIterator<Item = Self>) -> Self {
        let parts: Vec<_> = parts.into_iter().collect();
        let own = (names.len() > 1).then(|| names.iter().map(ToString::to_string).collect());
        Self {
            parts: [parts.len()].into(),
            names: parts.into_iter().flat_map(|part| part.names).chain(own).collect(),
        }
    }

    /// Keys that have any one of these `layouts`.
    #[doc(hidden)]
    pub fn any_of(layouts: impl IntoIterator<Item = Self>) -> Self {
        let (mut all, mut is_known) = (Self::default(), true);
        for layout in layouts {
            is_known &= !layout.parts.is_empty();
            all.parts.extend(layout.parts);
            all.names.extend(layout.names);
        }
        all.parts.retain(|_| is_known);
        all
    }

    /// The same for one variant or family of keys, whose names have nothing to do with another's.
    #[must_use]
    #[doc(hidden)]
    pub fn within(self, variant: &str) -> Self {
        let qualify =
            |names: Vec<_>| names.iter().map(|name| format!("{variant}.{name}")).collect();
        Self { names: self.names.into_iter().map(qualify).collect(), ..self }
    }

    /// The same for keys that hold these in some way, so that their number of parts is not known.
    #[must_use]
    #[doc(hidden)]
    pub fn names_only(self) -> Self {
        Self { parts: BTreeSet::new(), ..self }
    }

    /// A list of names of `earlier`, and the one that has replaced it here with a part in another
    /// place. The same text then stands for two different keys.
    #[doc(hidden)]
    pub fn reordered<'a>(&'a self, earlier: &'a Self) -> Option<(&'a [String], &'a [String])> {
        let has_moved = |old: &[String], new: &[String]| {
            old.len() == new.len() && old.iter().zip(new).any(|(a, b)| a != b && new.contains(a))
        };
        earlier.names.difference(&self.names).find_map(|old| {
            let new = self.names.difference(&earlier.names).find(|new| has_moved(old, new))?;
            Some((&old[..], &new[..]))
        })
    }
}
