//! Finds the rules that could never evict anything, and what was probably meant.

use cocache_api::{CatalogEntry, KeyLayout};
use cocache_core::{__likely as likely, Error};

use super::rule::{Rule, Target};
use crate::invalid;

/// `prefixes` are those of the rule's cache. The `catalog` may be incomplete, since a follower can start
/// before its services, and a kind of tag is listed only once it has been used.
pub(super) fn check<'p>(
    rule: &Rule,
    prefixes: impl Iterator<Item = &'p str>,
    catalog: &[CatalogEntry],
) -> Result<(), Error> {
    let (name, mut layouts, mut kinds) = (rule.target.name(), Vec::new(), Vec::new());
    for entry in catalog {
        match (entry, &rule.target) {
            (CatalogEntry::Cache(cache), Target::Cache(_)) if cache.name == name => {
                layouts.push(cache.keys.clone());
            }
            (CatalogEntry::TagKind(kind), Target::Tags(_)) => kinds.push(&**kind),
            _ => {}
        }
    }
    if let Some(meant) = likely(name, kinds.iter().copied()).filter(|_| !kinds.contains(&name)) {
        return Err(invalid(format!(
            "no cache has tags of the kind {name:?}; did you mean {meant:?}? If not, mark the rule `unchecked`"
        )));
    }
    let Some(template) = rule.template() else { return Ok(()) };
    let (text, parts) = (template.text(), template.parts());
    // A key that is only a tenant does end that way, so this is an easy slip.
    if let (Target::Tags(_), Some(meant)) = (&rule.target, text.strip_suffix("}:")) {
        return Err(invalid(format!(
            "the template {text:?} ends with a `:`, and a tag that is only a tenant does not; did you mean \"{meant}}}\"? If not, mark the rule `unchecked`"
        )));
    }
    if layouts.iter().any(|layout| layout.parts.contains(&parts)) {
        return Ok(());
    }
    let own_name = format!("{name}:");
    let mut starts = prefixes.filter(|it| !it.is_empty()).map(str::to_owned).chain([own_name]);
    if let Some(meant) = starts.find_map(|start| text.strip_prefix(&start)) {
        return Err(invalid(format!(
            "the template {text:?} repeats the name or the prefix of {}; did you mean {meant:?}? If your keys do begin that way, put a `\\` before it",
            rule.target
        )));
    }
    let known: Vec<_> = KeyLayout::any_of(layouts).parts.iter().map(usize::to_string).collect();
    if known.is_empty() {
        return Ok(());
    }
    Err(invalid(format!(
        "the keys of {} have {} part(s), and the template {text:?} has {parts}; parts have a `:` between them, and a key that is only a repository's tenant ends with one",
        rule.target,
        known.join(" or ")
    )))
}
