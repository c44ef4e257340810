//! The benchmark runs and keeps its output format. No test looks at how fast anything is.

use std::{collections::BTreeMap, process::Command};

#[test]
fn json_names_each_contender_of_each_case() {
    let args = [
        "local_hit",
        "local_hit_string",
        "local_hit_macro",
        "shared_hit_64",
        "evict",
        "--json",
        "--rounds",
        "1",
        "--keys",
        "500",
    ];
    let output = Command::new(env!("CARGO_BIN_EXE_bench")).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let cases: BTreeMap<String, BTreeMap<String, f64>> =
        serde_json::from_slice(&output.stdout).unwrap();
    let names = |case: &str| cases[case].keys().cloned().collect::<Vec<_>>().join(" ");
    assert_eq!(names("local_hit"), "amalgam cocache moka multi-tier-cache quick_cache");
    assert_eq!(names("local_hit_string"), names("local_hit"));
    assert_eq!(names("shared_hit_64"), "amalgam cocache multi-tier-cache redis");
    assert_eq!((names("local_hit_macro"), cases.len()), ("cocache".to_owned(), 5));
}
