//! Accepting connections.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::net::SocketAddr;
use std::ptr;
use std::time::Duration;

use crate::inbox::Inbox;
use crate::library::{check, ucp};
use crate::strangers::Strangers;
use crate::worker::{Worker, socket_address, with_address};
use crate::{Connection, Error, Piece, Region, Result, sys};

type Requests = VecDeque<sys::ucp_conn_request_h>;

/// Waits for clients on a socket address.
pub struct Listener {
    raw: sys::ucp_listener_h,
    worker: Worker<Requests>,
    region: Region,
    strangers: Strangers,
}

// SAFETY: a serialized worker may change threads, and nothing else refers to it or its mailbox.
unsafe impl Send for Listener {}

impl Listener {
    /// Listens on `address`. Its connections transfer pieces of `region`.
    pub fn bind(region: &Region, address: SocketAddr) -> Result<Self> {
        let worker = Worker::new(region.context())?;
        let strangers = Strangers::new().map_err(|error| Error::Status {
            action: "listing this process's sockets",
            status: error.to_string(),
        })?;
        let mut raw = ptr::null_mut();
        let status = with_address(address, |sockaddr| {
            let params = sys::ucp_listener_params_t {
                field_mask: (sys::UCP_LISTENER_PARAM_FIELD_SOCK_ADDR
                    | sys::UCP_LISTENER_PARAM_FIELD_CONN_HANDLER)
                    .into(),
                sockaddr,
                conn_handler: sys::ucp_listener_conn_handler {
                    cb: Some(on_request),
                    arg: worker.callback_argument(),
                },
                ..Default::default()
            };
            // SAFETY: the worker outlives the listener, and UCX copies the address.
            unsafe { ucp().ucp_listener_create(worker.raw(), &params, &mut raw) }
        });
        check("listening", status)?;
        Ok(Self { raw, worker, region: region.clone(), strangers })
    }

    /// The address in use, with the port that was picked if it was given as 0.
    pub fn address(&self) -> Result<SocketAddr> {
        let mut attributes = sys::ucp_listener_attr_t {
            field_mask: sys::UCP_LISTENER_ATTR_FIELD_SOCKADDR.into(),
            ..Default::default()
        };
        // SAFETY: the listener is live.
        let status = unsafe { ucp().ucp_listener_query(self.raw, &mut attributes) };
        check("reading the listener's address", status)?;
        Ok(socket_address(&attributes.sockaddr).expect("it was bound to an IP address"))
    }

    /// Accepts a client, if one is waiting. The connection hears the messages numbered `ids`.
    pub fn accept<P: Piece>(&mut self, ids: &[u16]) -> Result<Option<Connection<P>>> {
        let Some(request) = self.next_request() else {
            return Ok(None);
        };
        let inbox = Inbox::new(self.region.context(), ids).inspect_err(|_| self.deny(request))?;
        let params = sys::ucp_ep_params_t {
            field_mask: sys::UCP_EP_PARAM_FIELD_CONN_REQUEST.into(),
            conn_request: request,
            ..Default::default()
        };
        // SAFETY: the request is unanswered, and this consumes it even on failure.
        let connection = unsafe { Connection::open(inbox, &self.region, params) }?;
        self.strangers.welcome(connection.peer_address());
        Ok(Some(connection))
    }

    /// Hangs up on sockets that have been connected for `patience` without being accepted, and on
    /// the oldest of them when there are many. UCX would keep them for ever, so call this every
    /// few milliseconds.
    pub fn evict_strangers(&mut self, patience: Duration) {
        if let Ok(address) = self.address() {
            self.strangers.evict(address, patience);
        }
    }

    /// Turns away a client, if one is waiting, and says whether one was.
    pub fn reject(&mut self) -> bool {
        self.next_request().map(|request| self.deny(request)).is_some()
    }

    fn next_request(&self) -> Option<sys::ucp_conn_request_h> {
        self.worker.progress();
        self.worker.mail(VecDeque::pop_front)
    }

    fn deny(&self, request: sys::ucp_conn_request_h) {
        // SAFETY: callers pass an unanswered request from `next_request`.
        unsafe { ucp().ucp_listener_reject(self.raw, request) };
    }
}

unsafe extern "C" fn on_request(request: sys::ucp_conn_request_h, argument: *mut c_void) {
    // SAFETY: `bind` registered this worker's argument.
    unsafe { Worker::<Requests>::post(argument, |requests| requests.push_back(request)) }
}

impl Drop for Listener {
    fn drop(&mut self) {
        while self.reject() {}
        // SAFETY: the listener is live, and connections do not depend on it.
        unsafe { ucp().ucp_listener_destroy(self.raw) }
    }
}
