//! Compiles the library's handlers for the GPU.

fn main() {
    sentinel_build::build();
}
