//! The UCP context and its settings.

use std::ffi::CStr;
use std::ptr;
use std::sync::Arc;

use crate::library::{check, ucp};
use crate::{Result, sys};

/// Settings that differ from UCX's defaults. Each yields to its own `UCX_` variable.
const SETTINGS: [(&CStr, &CStr); 6] = [
    // Otherwise, asking to hear of a peer's failure rules out the single-copy path within a host.
    (c"CMA_MEMORY_INVALIDATE", c"y"),
    // The same for staged transfers, without which device memory that the transport cannot reach
    // is copied 8 KiB at a time. The stages come in smaller lots than UCX's 512 MiB.
    (c"RNDV_PIPELINE_ERROR_HANDLING", c"y"),
    (c"RNDV_FRAG_ALLOC_COUNT", c"host:32,cuda:8"),
    // Listen again at once after a crash.
    (c"TCP_CM_REUSEADDR", c"y"),
    // The default segments of 8 KiB cost two thirds of TCP's throughput.
    (c"TCP_TX_SEG_SIZE", c"256k"),
    (c"TCP_RX_SEG_SIZE", c"256k"),
];

/// What a [`Context`] must know beforehand about its peers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peers {
    /// They are reached over IPv6. UCX gives each device one address, and corrupts its heap if
    /// that is of another family than the connection's.
    pub ipv6: bool,
    /// They may listen with UCX's own defaults. Such a listener fails when a client on its host
    /// proposes shared memory for messages.
    pub stock: bool,
}

impl Peers {
    fn settings(self) -> impl Iterator<Item = (&'static CStr, &'static CStr)> {
        let family = self.ipv6.then_some((c"TCP_AF_PRIO", c"inet6"));
        let shared_memory = (!self.stock).then_some((c"MM_ERROR_HANDLING", c"y"));
        SETTINGS.into_iter().chain(family).chain(shared_memory)
    }
}

/// UCX's view of this machine's devices. Clones share it.
#[derive(Clone)]
pub struct Context(Arc<Handle>);

struct Handle(sys::ucp_context_h);

// SAFETY: the context is created with `mt_workers_shared`, so UCX locks it.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Context {
    /// Loads UCX and opens the devices that the `UCX_` variables of the environment allow.
    pub fn new() -> Result<Self> {
        Self::for_peers(Peers::default())
    }

    /// Like [`new`](Self::new), for peers that are not other users of this crate over IPv4.
    pub fn for_peers(peers: Peers) -> Result<Self> {
        crate::version()?;
        let mut config = ptr::null_mut();
        // SAFETY: null asks for the standard prefix and no extra file.
        let status = unsafe { ucp().ucp_config_read(ptr::null(), ptr::null(), &mut config) };
        check("reading UCX's settings", status)?;

        for (name, value) in peers.settings() {
            if std::env::var_os(format!("UCX_{}", name.to_string_lossy())).is_none() {
                // SAFETY: `config` is live, and UCX copies the strings. It refuses only the
                // setting of a module that it was built without, which is then moot.
                unsafe { ucp().ucp_config_modify(config, name.as_ptr(), value.as_ptr()) };
            }
        }

        let params = sys::ucp_params_t {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES | sys::UCP_PARAM_FIELD_MT_WORKERS_SHARED)
                .into(),
            features: sys::UCP_FEATURE_AM.into(),
            mt_workers_shared: 1,
            ..Default::default()
        };
        let mut context = ptr::null_mut();
        // SAFETY: `config` is live until its release here, and the context keeps no pointer to it.
        let status = unsafe {
            let (major, minor) = (sys::UCP_API_MAJOR, sys::UCP_API_MINOR);
            let status = ucp().ucp_init_version(major, minor, &params, config, &mut context);
            ucp().ucp_config_release(config);
            status
        };
        check("starting UCX", status)?;
        Ok(Self(Arc::new(Handle(context))))
    }

    pub(crate) fn raw(&self) -> sys::ucp_context_h {
        self.0.0
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: every worker and region holds a `Context`, so none is left.
        unsafe { ucp().ucp_cleanup(self.0) }
    }
}
