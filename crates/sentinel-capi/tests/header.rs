//! The committed header is what cbindgen makes of the source, and fits the manual.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

#[test]
fn the_header_is_current() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = folder.join("../sentinel-export/src");
    // cbindgen does not expand macros, so it is given this one's body.
    let functions = fs::read_to_string(source.join("functions.rs")).unwrap();
    let (_, body) = functions.split_once("() => {").unwrap();
    let (body, _) = body.rsplit_once("};").unwrap();
    let expanded = tempfile::NamedTempFile::with_suffix(".rs").unwrap();
    fs::write(&expanded, body).unwrap();

    let mut header = Vec::new();
    cbindgen::Builder::new()
        .with_config(cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap())
        .with_src(source.join("abi.rs"))
        .with_src(&expanded)
        .generate()
        .unwrap()
        .write(&mut header);

    let committed = folder.join("include/sentinel_comm.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&committed, &header).unwrap();
    }
    assert!(
        fs::read(committed).unwrap() == header,
        "the header is stale: run this test with UPDATE_HEADER=1"
    );
}

#[test]
fn the_manuals_example_compiles() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = fs::read_to_string(folder.join("../../docs/c-interface.md")).unwrap();
    let (_, example) = manual.split_once("```c\n").unwrap();
    let source = tempfile::NamedTempFile::with_suffix(".c").unwrap();
    fs::write(&source, example.split_once("```").unwrap().0).unwrap();
    let mut compiler = Command::new("cc");
    compiler.current_dir(folder).args(["-Iinclude", "-Wall", "-Werror", "-fsyntax-only"]);
    assert!(compiler.arg(source.path()).status().unwrap().success());
}
