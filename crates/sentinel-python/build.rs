//! Writes the type stubs.

fn main() {
    sentinel_pyi::write_with::<sentinel_python_table::Stock>(include_str!("src/images.pyi"));
}
