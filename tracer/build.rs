//! Refuses to embed a built file that is older than its sources.

mod embedded;

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let mut root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").expect("cargo sets it"));
    root.pop();
    for built in embedded::EMBEDDED.iter().filter(|built| built.has_sources(&root)) {
        let hash_file = built.hash_file(&root);
        for path in built.inputs(&root).iter().chain([&hash_file]) {
            println!("cargo::rerun-if-changed={}", path.display());
        }
        if fs::read_to_string(hash_file).ok() != Some(built.source_hash(&root)?) {
            println!("cargo::error={} was not built from today's {}", built.file, built.package);
            println!("cargo::error=Run `cargo xtask {}` and commit the result.", built.task);
        }
    }
    Ok(())
}
