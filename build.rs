//! Has a release binary keep the code that an idle broker has run in one place.
//!
//! Linux maps a program in blocks of 64 KiB or more. Left scattered, the start-up code brings
//! most of the binary into the resident set.

use std::env::var;

fn main() {
    let script = "src/start-up.ld";
    println!("cargo::rerun-if-changed={script}");
    // The default linkers, lld and GNU ld, can add to their own script. mold and gold cannot.
    let flags = var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    let default_linker = var("RUSTC_LINKER").is_err() && !flags.contains("link");
    let is = |name, value| var(name).is_ok_and(|found| found == value);
    if default_linker && is("PROFILE", "release") && is("CARGO_CFG_TARGET_OS", "linux") {
        println!("cargo::rustc-link-arg-bins=-T{}/{script}", env!("CARGO_MANIFEST_DIR"));
    }
}
