//! Compiles the handlers to PTX.

fn main() {
    sentinel_build::build();
}
