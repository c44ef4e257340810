//! Joins the listings of the guide into the one file that they are meant to be. `tests/guide.rs` runs it.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=guide.md");
    let guide = fs::read_to_string("guide.md")?;
    let listings = guide.split("```").filter_map(|block| block.strip_prefix("rust"));
    let folder = env::var_os("OUT_DIR").ok_or_else(|| io::Error::other("cargo sets OUT_DIR"))?;
    fs::write(Path::new(&folder).join("guide.rs"), listings.collect::<String>())
}
