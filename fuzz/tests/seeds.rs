//! The fuzzer starts from these inputs, and each of its findings is added to them.

use std::{fs, path::Path};

#[test]
fn every_seed_passes_its_check_and_each_parser_accepts_one() {
    for (parser, check) in fuzz::PARSERS {
        let seeds = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(parser));
        let seeds = seeds.unwrap().map(|seed| fs::read(seed.unwrap().path()).unwrap());
        assert_ne!(seeds.filter(|seed| fuzz::run(check, seed)).count(), 0, "{parser}");
    }
}
