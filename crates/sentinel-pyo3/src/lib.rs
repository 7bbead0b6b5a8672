//! Makes a Python module of a table of handlers. The module crate's whole `lib.rs` is:
//!
//! ```ignore
//! sentinel_pyo3::module!(my_module, my_handlers::Handlers);
//! ```
//!
//! It has a `Bus` with a method for each handler. `sentinel-pyi` writes its type stubs.
//!
//! The GIL stands in for Rust's borrows: a command's handles are checked and sent without letting go
//! of it. Whatever has to wait lets go, and then starts again.

// Each group uses only itself and those after it.

// The classes that send commands.
mod borrow;
mod bus;
mod method;
mod queue;
mod resizing;

// What they take and give.
mod arguments;
mod awaiting;
mod handle;
mod pending;
mod state;
mod table;

// Memory, and the ways that other libraries share it.
pub mod export;
mod import;
mod libraries;
mod loan;
mod plain;
mod storage;
mod streams;

pub mod error;
pub mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use plain::{allow_copy, new_array};
pub use pyo3;
use pyo3::prelude::*;
use pyo3::types::PyType;
use sentinel_kernel::Table;
pub use sentinel_pyi::Dtype;

/// Defines the extension module `$name`, whose bus runs the handlers of `$table`.
///
/// The name must be that of the crate's library. A third argument is a function that is given the
/// module, to add more to it.
#[macro_export]
macro_rules! module {
    ($name:ident, $table:ty $(, $more:expr)? $(,)?) => {
        /// Handlers that run on a Sentinel bus.
        #[$crate::pyo3::pymodule(crate = "::sentinel_pyo3::pyo3", gil_used = true)]
        fn $name(
            module: &$crate::pyo3::Bound<'_, $crate::pyo3::types::PyModule>,
        ) -> $crate::pyo3::PyResult<()> {
            $crate::fill::<$table>(module)?;
            $($more(module)?;)?
            $crate::adopt_classes(module, stringify!($name))
        }
    };
}

/// Locks a mutex even after a panic, which Python has been given as an exception.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[doc(hidden)]
pub fn fill<T: Table>(module: &Bound<'_, PyModule>) -> PyResult<()> {
    let py = module.py();
    py.import("numpy")?;
    table::choose::<T>();
    module.add_class::<borrow::Borrow>()?;
    module.add_class::<bus::Bus>()?;
    module.add_class::<handle::Buffer>()?;
    module.add_class::<handle::Handle>()?;
    module.add_class::<pending::Pending>()?;
    module.add_class::<queue::Queue>()?;
    error::add_to(module)?;
    loan::join_other_modules(module)?;
    method::add_to::<T>(&py.get_type::<queue::Queue>())?;
    py.import("atexit")?
        .call_method1("register", (wrap_pyfunction!(state::close_all, module)?,))?;
    Ok(())
}

/// Has each class say that it comes from `package`, which its definition could not know.
#[doc(hidden)]
pub fn adopt_classes(module: &Bound<'_, PyModule>, package: &str) -> PyResult<()> {
    let mut classes = module.dict().values().into_iter().filter(|v| v.is_instance_of::<PyType>());
    classes.try_for_each(|class| class.setattr("__module__", package))
}
