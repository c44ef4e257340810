//! `.pgpass`, whose lines are `host:port:database:user:password`.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) fn default_path() -> Option<PathBuf> {
    if cfg!(windows) {
        return Some(Path::new(&std::env::var_os("APPDATA")?).join("postgresql/pgpass.conf"));
    }
    Some(std::env::home_dir()?.join(".pgpass"))
}

/// The password in the first line whose other fields are `wanted`, or `*`.
pub(super) fn find(path: &Path, wanted: [&str; 4]) -> Option<String> {
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::mode(&fs::metadata(path).ok()?) & 0o077 != 0 {
        tracing::warn!(
            ?path,
            "others may read the password file, so it is ignored: `chmod 600` it"
        );
        return None;
    }
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
    let fits = |fields: &Vec<String>| {
        fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
    };
    lines.map(fields).filter(fits).find_map(|fields| fields.into_iter().nth(4))
}

/// A `\` makes the next sign plain.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut rest) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = rest.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(rest.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
