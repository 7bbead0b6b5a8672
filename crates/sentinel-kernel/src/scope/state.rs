//! Which handlers fit a table's state.

use bytemuck::Pod;

/// The state type of a handler that does not read its table's state, and so fits any table.
pub enum NoState {}

/// Says that a handler with this state type fits a table whose state is `S`. No other crate can
/// name it.
#[diagnostic::on_unimplemented(
    message = "a handler reads a state of type `{Self}`, but its table's state is `{S}`"
)]
pub trait StateOf<S> {}

impl<S: Pod> StateOf<S> for NoState {}
impl<S: Pod> StateOf<S> for S {}
