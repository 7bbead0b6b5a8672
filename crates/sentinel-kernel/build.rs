//! Tells the build scripts of handler crates whether this build needs their PTX.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::metadata=ptx={}", cfg!(feature = "ptx"));
}
