//! The macros of `sentinel-kernel`. Use them through that crate.

mod command;
mod scratch;
mod spelling;
mod table;

use proc_macro::TokenStream;
use syn::{Error, parse_macro_input};

/// Makes a struct a command, whose fields are `Pod` data, slices of that, buffer handles, lists and an `Out`.
///
/// The struct has at most one lifetime, that of its buffers.
#[proc_macro_derive(Command)]
pub fn derive_command(input: TokenStream) -> TokenStream {
    command::derive(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Makes a struct a layout for scratch memory. Its fields are `Shared` and `Atomic` values, and arrays
/// and structs of those.
#[proc_macro_derive(Scratch)]
pub fn derive_scratch(input: TokenStream) -> TokenStream {
    scratch::derive(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

/// Declares a table: the handlers that a bus can run.
///
/// | Form | Meaning |
/// |---|---|
/// | `table!(pub Ops { Saxpy, Fill<u32> });` | The table `Ops`. Handlers may come from other crates. |
/// | `table!(pub Ops: Gains { Mix });` | A bus is opened with a `Gains`, which handlers can read. |
/// | `table!(pub Ops { Saxpy = 0x10, Sum });` | Fixed opcodes, from 1 to 4094, which count on as an enum's do. |
///
/// The crate's build script must call `sentinel_build::build()`.
#[proc_macro]
pub fn table(input: TokenStream) -> TokenStream {
    table::expand(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}
