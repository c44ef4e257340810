//! The program that cargo-fuzz runs, on the parser that `PARSER` names. `scripts/fuzz` starts it.
#![cfg_attr(fuzzing, no_main)]

use std::sync::LazyLock;

use fuzz::{Check, PARSERS};

static CHECK: LazyLock<Check> = LazyLock::new(|| {
    let name = std::env::var("PARSER").unwrap_or_default();
    let parser = PARSERS.into_iter().find(|(known, _)| *known == name);
    parser.expect("`PARSER` has to name a folder in fuzz/seeds").1
});

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    fuzz::run(*CHECK, input);
});

/// Without the fuzzer it checks standard input, such as a finding.
#[cfg(not(fuzzing))]
fn main() -> std::io::Result<()> {
    let mut input = Vec::new();
    std::io::Read::read_to_end(&mut std::io::stdin(), &mut input)?;
    println!("{}", if fuzz::run(*CHECK, &input) { "accepted" } else { "refused" });
    Ok(())
}
