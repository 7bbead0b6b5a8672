//! CUDA graphs, made by capturing a stream.
#![allow(unsafe_code)]

use std::ptr;

use anyhow::{Result, ensure};
use sentinel_host::cust::stream::Stream;
use sentinel_host::cust::sys;

fn checked(code: sys::CUresult) -> Result<()> {
    ensure!(code == sys::CUresult::CUDA_SUCCESS, "a graph call failed with {code:?}");
    Ok(())
}

/// A CUDA graph that is ready to replay.
pub struct Graph(sys::CUgraphExec);

impl Graph {
    /// Captures the work that `enqueue` puts on `stream`.
    pub fn capture(stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        let (mut graph, mut replay) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is live, and each pointer is a valid place for its result.
        unsafe {
            checked(sys::cuStreamBeginCapture_v2(
                stream.as_inner(),
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            ))?;
            let enqueued = enqueue();
            checked(sys::cuStreamEndCapture(stream.as_inner(), &mut graph))?;
            let instantiated = checked(sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0));
            sys::cuGraphDestroy(graph);
            instantiated.map(|()| Self(replay)).and_then(|graph| enqueued.map(|()| graph))
        }
    }

    /// Enqueues a replay. Whatever the captured launches were promised must still hold.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        checked(unsafe { sys::cuGraphLaunch(self.0, stream.as_inner()) })
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
