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
        Self::capture_with(stream, false, enqueue)
    }

    pub(crate) fn capture_with(
        stream: &Stream,
        overlap: bool,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let (mut graph, mut replay) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is live, and each pointer is a valid place for its result.
        unsafe {
            checked(sys::cuStreamBeginCapture_v2(
                stream.as_inner(),
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL,
            ))?;
            let enqueued = enqueue();
            checked(sys::cuStreamEndCapture(stream.as_inner(), &mut graph))?;
            let ready =
                if overlap { enqueued.and_then(|()| overlap_kernels(graph)) } else { enqueued };
            let made = ready
                .and_then(|()| checked(sys::cuGraphInstantiateWithFlags(&mut replay, graph, 0)));
            sys::cuGraphDestroy(graph);
            made.map(|()| Self(replay))
        }
    }

    /// Enqueues a replay. Whatever the captured launches were promised must still hold.
    pub fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: both handles are live.
        checked(unsafe { sys::cuGraphLaunch(self.0, stream.as_inner()) })
    }

    /// Enqueues a replay, and waits for it.
    pub fn run(&self, stream: &Stream) -> Result<()> {
        self.launch(stream)?;
        Ok(stream.synchronize()?)
    }
}

/// Makes each edge programmatic, as capturing launches with that attribute would. cust's bindings
/// are older than both.
///
/// # Safety
/// `graph` must be live, and each of its nodes a kernel that waits for the one before it.
unsafe fn overlap_kernels(graph: sys::CUgraph) -> Result<()> {
    use sys::{CUgraph, CUgraphNode, CUresult};
    /// A `CUgraphEdgeData`: from the programmatic port, to port 0, of the programmatic type.
    const PROGRAMMATIC: [u8; 8] = [1, 0, 1, 0, 0, 0, 0, 0];
    type Edges<Data, Count> =
        unsafe extern "C" fn(CUgraph, *mut CUgraphNode, *mut CUgraphNode, Data, Count) -> CUresult;

    // SAFETY: the types are those of cuda.h, and each array has `count` elements.
    unsafe {
        let driver = libloading::Library::new("libcuda.so.1")?;
        let get = driver.get::<Edges<*mut [u8; 8], *mut usize>>("cuGraphGetEdges_v2")?;
        let remove = driver.get::<Edges<*const [u8; 8], usize>>("cuGraphRemoveDependencies_v2")?;
        let add = driver.get::<Edges<*const [u8; 8], usize>>("cuGraphAddDependencies_v2")?;
        let mut count = 0;
        checked(get(graph, ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), &mut count))?;
        if count == 0 {
            return Ok(());
        }
        let (mut from, mut to) = (vec![ptr::null_mut(); count], vec![ptr::null_mut(); count]);
        let (from, to) = (from.as_mut_ptr(), to.as_mut_ptr());
        checked(get(graph, from, to, ptr::null_mut(), &mut count))?;
        checked(remove(graph, from, to, ptr::null(), count))?;
        checked(add(graph, from, to, vec![PROGRAMMATIC; count].as_ptr(), count))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is live.
        unsafe { sys::cuGraphExecDestroy(self.0) };
    }
}
