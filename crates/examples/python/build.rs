//! Writes the type stubs.

fn main() {
    sentinel_pyi::write::<activation_handlers::Handlers>();
}
