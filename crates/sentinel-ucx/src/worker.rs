//! A UCP worker, the mailbox that its callbacks fill, and socket addresses.

use std::cell::RefCell;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr;
use std::rc::Rc;

use nix::sys::socket::{SockaddrLike, SockaddrStorage};

use crate::library::{check, ucp};
use crate::{Context, Result, sys};

/// A progress engine whose callbacks leave their news in an `M`. They run only inside calls on
/// the worker, so the mailbox needs no lock.
pub(crate) struct Worker<M> {
    raw: sys::ucp_worker_h,
    /// Never cloned. Unlike a `Box`, an `Rc` may move while UCX keeps a pointer into it.
    mailbox: Rc<RefCell<M>>,
    _context: Context,
}

impl<M: Default> Worker<M> {
    pub fn new(context: &Context) -> Result<Self> {
        let params = sys::ucp_worker_params_t {
            field_mask: sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE.into(),
            thread_mode: sys::UCS_THREAD_MODE_SERIALIZED,
            ..Default::default()
        };
        let mut raw = ptr::null_mut();
        // SAFETY: the context is live, and the worker keeps it so.
        let status = unsafe { ucp().ucp_worker_create(context.raw(), &params, &mut raw) };
        check("creating a UCX worker", status)?;
        Ok(Self { raw, mailbox: Rc::default(), _context: context.clone() })
    }
}

impl<M> Worker<M> {
    pub fn raw(&self) -> sys::ucp_worker_h {
        self.raw
    }

    /// Returns whether anything moved.
    pub fn progress(&self) -> bool {
        // SAFETY: the worker is live, and not `Sync`.
        unsafe { ucp().ucp_worker_progress(self.raw) != 0 }
    }

    /// Looks into the mailbox. `look` must not call UCX.
    pub fn mail<T>(&self, look: impl FnOnce(&mut M) -> T) -> T {
        look(&mut self.mailbox.borrow_mut())
    }

    /// The argument to register with a callback.
    pub fn callback_argument(&self) -> *mut c_void {
        Rc::as_ptr(&self.mailbox).cast_mut().cast()
    }

    /// Writes to the mailbox from a callback.
    ///
    /// # Safety
    /// `argument` must be the `callback_argument` of the worker that is calling back.
    pub unsafe fn post(argument: *mut c_void, write: impl FnOnce(&mut M)) {
        // SAFETY: the mailbox outlives its worker.
        write(&mut unsafe { &*argument.cast::<RefCell<M>>() }.borrow_mut());
    }
}

impl<M> Drop for Worker<M> {
    fn drop(&mut self) {
        // SAFETY: its owner has closed what was made on it.
        unsafe { ucp().ucp_worker_destroy(self.raw) }
    }
}

/// Lends `address` to `call` in UCX's form.
pub(crate) fn with_address<T>(
    address: SocketAddr,
    call: impl FnOnce(sys::ucs_sock_addr) -> T,
) -> T {
    let storage = SockaddrStorage::from(address);
    call(sys::ucs_sock_addr { addr: storage.as_ptr().cast(), addrlen: storage.len() })
}

pub(crate) fn socket_address(storage: &sys::sockaddr_storage) -> Option<SocketAddr> {
    // SAFETY: a `sockaddr_storage` is large enough for an address of any family.
    let storage = unsafe { SockaddrStorage::from_raw(ptr::from_ref(storage).cast(), None) }?;
    ip_address(&storage)
}

pub(crate) fn ip_address(storage: &SockaddrStorage) -> Option<SocketAddr> {
    let v4 = storage.as_sockaddr_in().map(|&address| address.into());
    v4.or(storage.as_sockaddr_in6().map(|&address| address.into()))
}
