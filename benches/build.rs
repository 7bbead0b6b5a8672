//! Compiles the kernels to PTX.

fn main() {
    sentinel_build::build();
}
