//! A follower's rule, and the key that it makes of a row.

use cocache_postgres::Rule;

#[path = "../../cocache-postgres/src/rules/template.rs"]
#[expect(dead_code, reason = "only the parser is called")]
mod template;

use self::template::Template;

/// The first line is the template, and the others are the values of its columns.
pub(crate) fn template(bytes: &[u8]) -> bool {
    let Ok(mut lines) = str::from_utf8(bytes).map(|text| text.split('\n')) else { return false };
    let text = lines.next().unwrap_or_default();
    let rules = [Rule::key, Rule::tag, Rule::tenant].map(|rule| rule("table", "cache", text));
    let Ok((template, columns)) = Template::parse(text) else {
        assert!(rules.iter().all(Result::is_err));
        return false;
    };
    let values: Vec<_> = columns.iter().map(|_| lines.next()).collect();
    let key = template.render(&values);
    assert!(key.is_some() || values.contains(&None));
    // No value may add a part to a tuple.
    if let Some(key) = key.filter(|_| template.parts() > 1) {
        let separators = key.replace(r"\\", "").replace(r"\:", "").matches(':').count();
        assert_eq!(separators + 1, template.parts());
    }
    true
}
