//! Active Messages to and from one peer.

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use crate::inbox::{Inbox, Message, Offer};
use crate::library::{check, text, ucp};
use crate::transfer::{Request, Transfer};
use crate::worker::{socket_address, with_address};
use crate::{Error, Piece, Region, Result, sys};

/// How long a dropped connection waits for UCX to let go of its transfers.
const DRAIN_LIMIT: Duration = Duration::from_secs(5);

/// What [`Connection::poll`] found.
pub enum Event<P> {
    /// A message arrived.
    Message(Message),
    /// The oldest send is complete and its pieces are free. That does not imply delivery.
    Sent(Vec<P>),
    /// The oldest receive is complete, and its pieces hold the payload.
    Received(Vec<P>),
}

/// A connection to one peer, which transfers pieces `P` of one [`Region`].
///
/// It has a worker of its own. So every message is known to come from that peer, and a peer
/// that dies in the middle of a message cannot jam another's queue.
///
/// Dropping it closes it by force: messages on their way may be lost. Each piece in flight is
/// dropped once UCX has let go of it, or leaked if UCX has not after five seconds.
pub struct Connection<P: Piece> {
    endpoint: sys::ucp_ep_h,
    sends: VecDeque<Transfer<P>>,
    receives: VecDeque<Transfer<P>>,
    offer: Option<Offer>,
    failure: Option<Error>,
    has_moved: bool,
    inbox: ManuallyDrop<Inbox>,
    region: Region,
}

// SAFETY: a serialized worker may change threads, and every pointer here belongs to it.
unsafe impl<P: Piece + Send> Send for Connection<P> {}

impl<P: Piece> Connection<P> {
    /// Starts to connect to a listener, and hears the messages numbered `ids`. Sends may follow
    /// at once; a refusal shows in [`poll`](Self::poll).
    pub fn connect(region: &Region, address: SocketAddr, ids: &[u16]) -> Result<Self> {
        let inbox = Inbox::new(region.context(), ids)?;
        with_address(address, |sockaddr| {
            let params = sys::ucp_ep_params_t {
                field_mask: (sys::UCP_EP_PARAM_FIELD_FLAGS | sys::UCP_EP_PARAM_FIELD_SOCK_ADDR)
                    .into(),
                flags: sys::UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                sockaddr,
                ..Default::default()
            };
            // SAFETY: the address lives through the call.
            unsafe { Self::open(inbox, region, params) }
        })
    }

    /// # Safety
    /// The pointers in `params` must be valid for `ucp_ep_create`.
    pub(crate) unsafe fn open(
        inbox: Inbox,
        region: &Region,
        mut params: sys::ucp_ep_params_t,
    ) -> Result<Self> {
        params.field_mask |= u64::from(
            sys::UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | sys::UCP_EP_PARAM_FIELD_ERR_HANDLER,
        );
        params.err_mode = sys::UCP_ERR_HANDLING_MODE_PEER;
        params.err_handler = inbox.error_handler();
        let mut endpoint = ptr::null_mut();
        // SAFETY: the caller's promise, and the worker outlives the endpoint.
        let status = unsafe { ucp().ucp_ep_create(inbox.worker.raw(), &params, &mut endpoint) };
        check("connecting", status)?;
        Ok(Self {
            endpoint,
            sends: VecDeque::new(),
            receives: VecDeque::new(),
            offer: None,
            failure: None,
            has_moved: false,
            inbox: ManuallyDrop::new(inbox),
            region: region.clone(),
        })
    }

    /// Sends `header`, with the bytes of `payload`, if any, by rendezvous.
    ///
    /// # Panics
    /// If a piece lies outside the connection's region.
    pub fn send(&mut self, id: u16, header: &[u8], payload: Vec<P>) {
        let flags = match payload.is_empty() {
            true => sys::UCP_AM_SEND_FLAG_COPY_HEADER,
            false => sys::UCP_AM_SEND_FLAG_COPY_HEADER | sys::UCP_AM_SEND_FLAG_RNDV,
        };
        let transfer = Transfer::start(&self.region, payload, |buffer, count, mut params| {
            params.op_attr_mask |= sys::UCP_OP_ATTR_FIELD_FLAGS;
            params.flags = flags;
            let (id, header, length) = (id.into(), header.as_ptr().cast(), header.len());
            // SAFETY: UCX copies the header, and the transfer owns the payload until it is done.
            unsafe {
                let endpoint = self.endpoint;
                Request::new(
                    ucp().ucp_am_send_nbx(endpoint, id, header, length, buffer, count, &params),
                )
            }
        });
        self.sends.push_back(transfer);
    }

    /// Fetches the payload of the message that `poll` has just returned. Polling again without
    /// this call declines the payload.
    ///
    /// # Panics
    /// If no payload waits, or `pieces` are not of its size or lie outside the region.
    pub fn receive(&mut self, pieces: Vec<P>) {
        let bytes = pieces.iter().map(|piece| piece.span().len()).sum();
        let offer = self.offer.take_if(|offer| offer.bytes == bytes);
        let offer = offer.expect("a payload of the pieces' size waits");
        let transfer = Transfer::start(&self.region, pieces, |buffer, count, params| {
            let (worker, descriptor) = (self.inbox.worker.raw(), offer.descriptor);
            // SAFETY: the descriptor is used once, the payload fits, and the transfer owns the
            // pieces until it is done.
            unsafe {
                Request::new(ucp().ucp_am_recv_data_nbx(worker, descriptor, buffer, count, &params))
            }
        });
        self.receives.push_back(transfer);
    }

    /// Drives the connection and returns its next event, without waiting. Sends complete in
    /// order, and so do receives. An error is final.
    pub fn poll(&mut self) -> Result<Option<Event<P>>> {
        self.decline();
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        let event = self.next_event().or_else(|| {
            let moved = self.inbox.worker.progress();
            let event = self.next_event();
            self.has_moved |= moved && event.is_none();
            event
        });
        event.transpose().inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn next_event(&mut self) -> Option<Result<Event<P>>> {
        // Messages come first, so that a peer's last words are heard before its hanging up.
        if let Some((message, offer)) = self.inbox.next() {
            self.offer = offer;
            return Some(Ok(Event::Message(message)));
        }
        let (status, done) =
            (self.inbox.status(), |transfer: &mut Transfer<P>| transfer.request.is_done());
        let event = if let Some(transfer) = self.receives.pop_front_if(done) {
            transfer.finish("receiving").map(Event::Received)
        } else if let Some(transfer) = self.sends.pop_front_if(done) {
            transfer.finish("sending").map(Event::Sent)
        } else {
            return status.err().map(Err);
        };
        // The endpoint's failure is the cause of its transfers'.
        Some(event.map_err(|error| status.err().unwrap_or(error)))
    }

    fn decline(&mut self) {
        if let Some(offer) = self.offer.take() {
            // SAFETY: the descriptor came from this worker and is unused.
            unsafe { ucp().ucp_am_data_release(self.inbox.worker.raw(), offer.descriptor) }
        }
    }

    /// Whether, since the last call, a transfer has advanced without completing. On a slow link,
    /// that is the only sign of life during a long message.
    pub fn has_moved(&mut self) -> bool {
        mem::take(&mut self.has_moved)
    }

    /// How many sends have not yet been reported as [`Event::Sent`].
    pub fn sends_in_flight(&self) -> usize {
        self.sends.len()
    }

    /// The peer's socket address, while it is known.
    pub fn peer_address(&self) -> Option<SocketAddr> {
        let mut attributes = sys::ucp_ep_attr_t {
            field_mask: sys::UCP_EP_ATTR_FIELD_REMOTE_SOCKADDR.into(),
            ..Default::default()
        };
        self.query(&mut attributes).then(|| socket_address(&attributes.remote_sockaddr))?
    }

    /// The transports that UCX picked, as `transport/device`. They are final once a message has
    /// arrived.
    pub fn transports(&self) -> Vec<String> {
        let mut entries = [sys::ucp_transport_entry_t::default(); 64];
        let mut attributes = sys::ucp_ep_attr_t {
            field_mask: sys::UCP_EP_ATTR_FIELD_TRANSPORTS.into(),
            transports: sys::ucp_transports_t {
                entries: entries.as_mut_ptr(),
                num_entries: entries.len() as _,
                entry_size: size_of::<sys::ucp_transport_entry_t>(),
            },
            ..Default::default()
        };
        let count = if self.query(&mut attributes) { attributes.transports.num_entries } else { 0 };
        let mut names = Vec::new();
        for entry in &entries[..count as usize] {
            // SAFETY: UCX has set both to strings that live as long as the context.
            let (transport, device) =
                unsafe { (text(entry.transport_name), text(entry.device_name)) };
            let name = format!("{transport}/{device}");
            // The lane without a device is the socket that set the connection up.
            if !device.is_empty() && !names.contains(&name) {
                names.push(name);
            }
        }
        names
    }

    fn query(&self, attributes: &mut sys::ucp_ep_attr_t) -> bool {
        // SAFETY: the endpoint is live with its lanes intact, and callers' pointers are valid.
        self.inbox.status().is_ok()
            && unsafe { ucp().ucp_ep_query(self.endpoint, attributes) } == sys::UCS_OK
    }
}

impl<P: Piece> Drop for Connection<P> {
    fn drop(&mut self) {
        let params = sys::ucp_request_param_t {
            op_attr_mask: sys::UCP_OP_ATTR_FIELD_FLAGS,
            flags: sys::UCP_EP_CLOSE_FLAG_FORCE,
            ..Default::default()
        };
        // SAFETY: the endpoint is closed once, and not used again.
        let mut close = unsafe { Request::new(ucp().ucp_ep_close_nbx(self.endpoint, &params)) };

        // A forced close is done before the transfers that it cancels are.
        let mut transfers = mem::take(&mut self.sends);
        transfers.append(&mut self.receives);
        let deadline = Instant::now() + DRAIN_LIMIT;
        loop {
            self.inbox.worker.progress();
            self.decline();
            while let Some((_, offer)) = self.inbox.next() {
                self.offer = offer;
                self.decline();
            }
            transfers.retain_mut(|transfer| !transfer.request.is_done());
            if close.is_done() && transfers.is_empty() {
                // SAFETY: this is the last use of the field.
                return unsafe { ManuallyDrop::drop(&mut self.inbox) };
            }
            if Instant::now() > deadline {
                return mem::forget((transfers, self.region.clone()));
            }
            thread::sleep(Duration::from_micros(100));
        }
    }
}
