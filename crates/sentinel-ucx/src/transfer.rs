//! One send or receive in flight.

use std::ffi::c_void;
use std::ptr::NonNull;

use crate::library::{check, ucp};
use crate::{Piece, Region, Result, sys};

/// A UCP operation. It is polled and has no callback, so one that completes at once and one that
/// completes later take the same path.
pub(crate) struct Request {
    pending: Option<NonNull<c_void>>,
    status: sys::ucs_status_t,
}

impl Request {
    /// # Safety
    /// `result` must be what a `_nbx` call returned, and its worker must outlive the request.
    pub unsafe fn new(result: sys::ucs_status_ptr_t) -> Self {
        match result as isize {
            code if (sys::UCS_ERR_LAST.into()..=0).contains(&code) => {
                Self { pending: None, status: code as _ }
            }
            _ => Self { pending: NonNull::new(result), status: sys::UCS_INPROGRESS },
        }
    }

    pub fn is_done(&mut self) -> bool {
        if let Some(request) = self.pending {
            // SAFETY: the request is live until it is freed here, which happens once.
            unsafe {
                self.status = ucp().ucp_request_check_status(request.as_ptr());
                if self.status != sys::UCS_INPROGRESS {
                    ucp().ucp_request_free(request.as_ptr());
                    self.pending = None;
                }
            }
        }
        self.pending.is_none()
    }
}

/// A request with everything that UCX may touch until it is done.
pub(crate) struct Transfer<P> {
    pub request: Request,
    pieces: Vec<P>,
    _runs: Vec<sys::ucp_dt_iov_t>,
}

impl<P: Piece> Transfer<P> {
    /// Describes `pieces` to `start` as a buffer, a count and parameters: as one run of bytes if
    /// they are adjacent, and as a list of runs otherwise.
    pub fn start(
        region: &Region,
        pieces: Vec<P>,
        start: impl FnOnce(*mut c_void, usize, sys::ucp_request_param_t) -> Request,
    ) -> Self {
        let mut runs = Vec::<sys::ucp_dt_iov_t>::new();
        for span in pieces.iter().map(P::span) {
            assert!(region.contains(&span), "a piece lies outside the connection's region");
            match runs.last_mut() {
                Some(run) if run.buffer as usize + run.length == span.start => {
                    run.length += span.len();
                }
                _ => runs.push(sys::ucp_dt_iov { buffer: span.start as _, length: span.len() }),
            }
        }
        let mut params = sys::ucp_request_param_t::default();
        if !runs.is_empty() {
            region.describe(&mut params);
        }
        let request = match runs[..] {
            [] => start(std::ptr::null_mut(), 0, params),
            [run] => start(run.buffer, run.length, params),
            _ => {
                params.op_attr_mask |= sys::UCP_OP_ATTR_FIELD_DATATYPE;
                params.datatype = sys::UCP_DATATYPE_IOV.into();
                start(runs.as_mut_ptr().cast(), runs.len(), params)
            }
        };
        Self { request, pieces, _runs: runs }
    }

    /// The pieces of a transfer that is done, if it succeeded.
    pub fn finish(self, action: &'static str) -> Result<Vec<P>> {
        check(action, self.request.status).map(|()| self.pieces)
    }
}
