//! Where a connection's callbacks leave its messages and its failure.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::rc::Rc;
use std::{ptr, slice};

use crate::library::{check, ucp};
use crate::worker::Worker;
use crate::{Context, Result, sys};

/// An Active Message from the peer.
#[derive(Debug)]
pub struct Message {
    /// The number that it was sent under.
    pub id: u16,
    /// Its header.
    pub header: Vec<u8>,
    /// The size of its payload.
    pub payload_bytes: usize,
    /// Whether the payload waits at the peer for [`receive`](crate::Connection::receive). Any other is discarded.
    pub rendezvous: bool,
}

/// UCX's descriptor of a payload that waits at the peer. It must be received or released, once.
pub(crate) struct Offer {
    pub descriptor: *mut c_void,
    pub bytes: usize,
}

#[derive(Default)]
pub(crate) struct Mail {
    messages: VecDeque<(Message, Option<Offer>)>,
    /// `UCS_OK` until the endpoint fails.
    status: sys::ucs_status_t,
}

/// The argument of a message callback, which is not otherwise told the message's number.
struct Route {
    id: u16,
    mail: *mut c_void,
}

/// A worker that queues the messages of one endpoint.
pub(crate) struct Inbox {
    pub worker: Worker<Mail>,
    _routes: Rc<[Route]>,
}

impl Inbox {
    pub fn new(context: &Context, ids: &[u16]) -> Result<Self> {
        let worker = Worker::new(context)?;
        let mail = worker.callback_argument();
        let routes: Rc<[_]> = ids.iter().map(|&id| Route { id, mail }).collect();
        for route in routes.iter() {
            let params = sys::ucp_am_handler_param_t {
                field_mask: (sys::UCP_AM_HANDLER_PARAM_FIELD_ID
                    | sys::UCP_AM_HANDLER_PARAM_FIELD_CB
                    | sys::UCP_AM_HANDLER_PARAM_FIELD_ARG)
                    .into(),
                id: route.id.into(),
                cb: Some(on_message),
                arg: ptr::from_ref(route).cast_mut().cast(),
                ..Default::default()
            };
            // SAFETY: the route outlives any progress of the worker.
            let status = unsafe { ucp().ucp_worker_set_am_recv_handler(worker.raw(), &params) };
            check("setting a message handler", status)?;
        }
        Ok(Self { worker, _routes: routes })
    }

    pub fn error_handler(&self) -> sys::ucp_err_handler {
        sys::ucp_err_handler { cb: Some(on_failure), arg: self.worker.callback_argument() }
    }

    pub fn next(&self) -> Option<(Message, Option<Offer>)> {
        self.worker.mail(|mail| mail.messages.pop_front())
    }

    pub fn status(&self) -> Result<()> {
        check("the connection failed", self.worker.mail(|mail| mail.status))
    }
}

unsafe extern "C" fn on_message(
    route: *mut c_void,
    header: *const c_void,
    header_bytes: usize,
    descriptor: *mut c_void,
    payload_bytes: usize,
    params: *const sys::ucp_am_recv_param_t,
) -> sys::ucs_status_t {
    // SAFETY: `Inbox::new` registered a route, and UCX lends the parameters for the call.
    let (route, params) = unsafe { (&*route.cast::<Route>(), &*params) };
    let header = match header_bytes {
        0 => Vec::new(),
        // SAFETY: UCX lends that many bytes for the call.
        _ => unsafe { slice::from_raw_parts(header.cast(), header_bytes) }.to_vec(),
    };
    let rendezvous = params.recv_attr & u64::from(sys::UCP_AM_RECV_ATTR_FLAG_RNDV) != 0;
    let message = Message { id: route.id, header, payload_bytes, rendezvous };
    let offer = rendezvous.then_some(Offer { descriptor, bytes: payload_bytes });
    // SAFETY: the route holds this worker's argument.
    unsafe { Worker::<Mail>::post(route.mail, |mail| mail.messages.push_back((message, offer))) };
    // "In progress" keeps the descriptor valid.
    if rendezvous { sys::UCS_INPROGRESS } else { sys::UCS_OK }
}

unsafe extern "C" fn on_failure(mail: *mut c_void, _: sys::ucp_ep_h, status: sys::ucs_status_t) {
    // SAFETY: `error_handler` gave this worker's argument.
    unsafe { Worker::<Mail>::post(mail, |mail| mail.status = status) }
}
