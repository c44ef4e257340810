//! The crate's modules form layers, and imports point down only.

use std::{collections::BTreeMap, fs, path::Path};

use proc_macro2::{TokenStream, TokenTree};

/// From the top. A module may use those in later rows, and no others.
const LAYERS: &[&[&str]] = &[
    &["caches"],
    &["repo", "write_behind", "journal", "join", "bloom", "memory"],
    &["cache"],
    &["tags", "audit"],
    &["instance"],
    &["read"],
    &["write", "derived"],
    &["records"],
    &["backlog"],
    &["local", "shared", "bus"],
    &["expiry", "tasks", "transaction", "fresh"],
    &["observe", "key", "settings", "entropy", "clock", "timeout", "sync", "observable"],
    &["bypass", "usage", "written", "spelling"],
];

fn layer(module: &str) -> usize {
    let layer = LAYERS.iter().position(|row| row.contains(&module));
    layer.unwrap_or_else(|| panic!("`{module}` is in no layer: add it to `LAYERS`"))
}

/// The first segment of each path in `a::b, c::{d, e}`.
fn first_segments(list: TokenStream) -> Vec<String> {
    let tokens: Vec<_> = list.into_iter().map(|token| token.to_string()).collect();
    tokens.split(|token| token == ",").filter_map(|path| path.first().cloned()).collect()
}

/// The names that `source` takes from the crate's root, through `crate::` or enough `super::`.
fn root_names(source: TokenStream, depth: usize) -> Vec<String> {
    let (mut names, mut steps_up, mut in_module) = (Vec::new(), 0, false);
    for token in source {
        match token {
            TokenTree::Punct(punct) if punct.as_char() == ':' => continue,
            TokenTree::Ident(word) if word == "crate" => {
                steps_up = depth;
                continue;
            }
            TokenTree::Ident(word) if word == "super" => {
                steps_up += 1;
                continue;
            }
            TokenTree::Ident(name) if steps_up == depth => names.push(name.to_string()),
            TokenTree::Group(list) if steps_up == depth => {
                names.extend(first_segments(list.stream()));
            }
            TokenTree::Group(group) => {
                let depth = depth + usize::from(std::mem::take(&mut in_module));
                names.extend(root_names(group.stream(), depth));
            }
            TokenTree::Ident(word) => in_module |= word == "mod",
            _ => in_module = false,
        }
        steps_up = 0;
    }
    names
}

/// The module behind each name that lib.rs re-exports.
fn reexports(lib: &str) -> BTreeMap<String, String> {
    let list = &lib[lib.rfind("pub use crate::{").unwrap()..];
    let (mut owners, mut module) = (BTreeMap::new(), "");
    for word in list.split(|c: char| !c.is_alphanumeric() && c != '_') {
        if word.starts_with(char::is_uppercase) {
            owners.insert(word.to_owned(), module.to_owned());
        } else if !word.is_empty() {
            module = word;
        }
    }
    owners
}

/// The modules that `source` uses although they are not below `module`.
fn upward_imports(module: &str, source: &str, depth: usize) -> Vec<String> {
    let owners = reexports(include_str!("../src/lib.rs"));
    let names = root_names(source.parse().unwrap(), depth).into_iter();
    let used = names.map(|name| owners.get(&name).cloned().unwrap_or(name));
    // Types of cocache-api are re-exported too, and lie below everything.
    let modules = used.filter(|used| used.starts_with(char::is_lowercase) && used != module);
    modules.filter(|used| layer(used) <= layer(module)).collect()
}

fn check(path: &Path, module: &str, depth: usize, faults: &mut Vec<String>) {
    if path.is_dir() {
        for file in fs::read_dir(path).unwrap().map(|file| file.unwrap().path()) {
            check(&file, module, depth + usize::from(!file.ends_with("mod.rs")), faults);
        }
    } else {
        let upward = upward_imports(module, &fs::read_to_string(path).unwrap(), depth);
        faults.extend(upward.iter().map(|used| format!("{} uses `{used}`", path.display())));
    }
}

#[test]
fn imports_point_down() {
    let mut faults = Vec::new();
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = file.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if module != "lib" {
            check(&path, module, 1, &mut faults);
        }
    }
    assert!(faults.is_empty(), "imports that do not point down:\n{}", faults.join("\n"));
}

#[test]
fn an_upward_import_is_found_however_it_is_written() {
    for (source, found) in [
        ("use crate::{clock::later, read::{Failure, Origin}};", "read"),
        ("fn f() { crate::backlog::Backlog::new() }", "backlog"),
        ("use super::super::write::Writer;", "write"),
        ("use crate::CoherentCache;", "cache"),
        ("use crate::shared::SharedTier;", "shared"),
    ] {
        assert_eq!(upward_imports("local", source, 2), [found], "{source}");
    }
}
