//! Loading UCX, and its errors.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use crate::sys;

/// Why a call into UCX failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The library is missing or too old.
    #[error(
        "cannot load UCX: {0}; install UCX 1.22 or later, and if the loader does not find its \
         libucp.so.0, name that file in SENTINEL_UCX_LIBRARY"
    )]
    Load(String),
    /// UCX reported a failure.
    #[error("{action}: {status}")]
    Status {
        /// What failed.
        action: &'static str,
        /// UCX's words for the cause.
        status: String,
    },
}

/// The result of a call into UCX.
pub type Result<T> = std::result::Result<T, Error>;

/// The loaded library. It is never unloaded: it hooks the allocator and starts a thread.
static LIBRARY: LazyLock<Result<sys::Ucp>> = LazyLock::new(|| {
    let path = std::env::var_os("SENTINEL_UCX_LIBRARY").unwrap_or_else(|| "libucp.so.0".into());
    // SAFETY: the file is UCX, whose initializers ask nothing of their caller.
    let ucp = unsafe { sys::Ucp::new(&path) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        Error::Load(cause.to_string())
    })?;
    match version_of(&ucp) {
        (major, minor, _) if (major, minor) >= (sys::UCP_API_MAJOR, sys::UCP_API_MINOR) => Ok(ucp),
        (major, minor, _) => Err(Error::Load(format!("found version {major}.{minor}"))),
    }
});

/// Loads UCX and returns its major, minor and release numbers.
pub fn version() -> Result<(u32, u32, u32)> {
    LIBRARY.as_ref().map(version_of).map_err(Error::clone)
}

fn version_of(ucp: &sys::Ucp) -> (u32, u32, u32) {
    let (mut major, mut minor, mut release) = (0, 0, 0);
    // SAFETY: it only writes the three integers.
    unsafe { ucp.ucp_get_version(&mut major, &mut minor, &mut release) };
    (major, minor, release)
}

/// The library, for code that holds a context and so knows that it loaded.
pub(crate) fn ucp() -> &'static sys::Ucp {
    LIBRARY.as_ref().expect("a context exists only once UCX has loaded")
}

#[inline]
pub(crate) fn check(action: &'static str, status: sys::ucs_status_t) -> Result<()> {
    if status == sys::UCS_OK {
        return Ok(());
    }
    // SAFETY: UCX returns a static string for any status.
    let status = unsafe { text(ucp().ucs_status_string(status)) };
    Err(Error::Status { action, status })
}

/// # Safety
/// `string` must point to a C string.
pub(crate) unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned()
}
