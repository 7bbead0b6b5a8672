//! A launch that the GPU repeats by itself until it has reached its goal.
//!
//! A panic ends a launch early, and a relaunch from the host could be stuck behind a driver call that
//! waits for whoever waits for the goal. So such a launch is the body of a graph's `while` node.

use std::ffi::{CStr, c_uint, c_void};
use std::{mem, ptr};

use cust::sys::{self, CUcontext, CUgraph, CUgraphExec, CUgraphNode};
use sentinel_kernel::wire::Launch;

use super::driver::{Entered, Stream, call, checked};
use super::module::Kernel;
use crate::{Error, Result};

// `cust::sys` is older than conditional nodes. These are as in `cuda.h` of this version.
const VERSION: i32 = 12_030;
const CONDITIONAL_NODE: u32 = 13;
const WHILE: u32 = 1;
const ASSIGN_DEFAULT: c_uint = 1;

/// `CUgraphNodeParams`, for a conditional node.
#[repr(C)]
struct NodeParameters {
    node_type: u32,
    reserved: [u32; 3],
    condition: u64,
    condition_type: u32,
    body_count: u32,
    bodies: *mut CUgraph,
    context: CUcontext,
    padding: [u64; 26],
}

const _: () = assert!(size_of::<NodeParameters>() == 256);

type CreateCondition = unsafe extern "C" fn(*mut u64, CUgraph, CUcontext, c_uint, c_uint) -> u32;
type AddNode = unsafe extern "C" fn(
    *mut CUgraphNode,
    CUgraph,
    *const CUgraphNode,
    *const c_void,
    usize,
    *mut NodeParameters,
) -> u32;

/// Finds a driver function by name. Linked to it, a program could not start on an older driver, and
/// say that it is too old.
///
/// # Safety
///
/// `F` must be a pointer of the function's type in [`VERSION`].
unsafe fn look_up<F>(name: &CStr) -> Result<F> {
    let mut address = ptr::null_mut();
    // SAFETY: `address` is a valid place for the result, and the caller promises its type.
    unsafe {
        call!(cuGetProcAddress(name.as_ptr(), &mut address, VERSION, 0))?;
        (!address.is_null()).then(|| mem::transmute_copy(&address))
    }
    .ok_or_else(|| {
        Error::Unsupported(format!(
            "this driver has no {name:?}: wait on the host instead of a stream"
        ))
    })
}

/// The graph, for one bus.
pub struct Pursuit {
    graph: CUgraph,
    executable: CUgraphExec,
    dispatcher: CUgraphNode,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Pursuit {}

impl Pursuit {
    /// Builds the graph for launches with the bus's context at `context`.
    pub fn new(_: &Entered, kernel: &Kernel, context: u64) -> Result<Self> {
        let null = ptr::null_mut::<()>();
        let mut pursuit =
            Self { graph: null.cast(), executable: null.cast(), dispatcher: null.cast() };
        // SAFETY: each pointer is a valid place for its result, and the driver copies parameters.
        // Each node has as many as its kernel, and the dispatcher's are set before each launch.
        unsafe {
            call!(cuGraphCreate(&mut pursuit.graph, 0))?;
            let (body, condition) = add_loop(pursuit.graph)?;
            let add = |node: &mut CUgraphNode, after: &[CUgraphNode], parameters: &_| {
                let first = after.first().map_or(ptr::null(), ptr::from_ref);
                call!(cuGraphAddKernelNode(node, body, first, after.len(), parameters))
            };
            kernel.dispatcher.with_parameters([0; Launch::WORDS], |parameters| {
                add(&mut pursuit.dispatcher, &[], parameters)
            })?;
            kernel.repeater.with_parameters([context, condition], |parameters| {
                add(&mut null.cast(), &[pursuit.dispatcher], parameters)
            })?;
            call!(cuGraphInstantiateWithFlags(&mut pursuit.executable, pursuit.graph, 0))?;
        }
        Ok(pursuit)
    }

    /// Enqueues `launch`, which has a goal.
    ///
    /// # Safety
    ///
    /// As for any launch. The kernel and the context must be those that `new` was given.
    pub unsafe fn launch(
        &mut self,
        kernel: &Kernel,
        launch: Launch,
        stream: &Stream,
    ) -> Result<()> {
        // SAFETY: promised by the caller. Launches that are already enqueued keep their parameters.
        unsafe {
            kernel.dispatcher.with_parameters(launch.words(), |parameters| {
                call!(cuGraphExecKernelNodeSetParams(self.executable, self.dispatcher, parameters))
            })?;
            call!(cuGraphLaunch(self.executable, stream.0))
        }
    }
}

/// Adds a `while` node whose condition starts true. Returns its empty body and the condition.
///
/// # Safety
///
/// The graph must be live, and a context entered.
unsafe fn add_loop(graph: CUgraph) -> Result<(CUgraph, u64)> {
    // SAFETY: zero is valid for each field, the functions have these types, and each pointer is a
    // valid place for its result. On success `bodies` points to one graph.
    unsafe {
        let create: CreateCondition = look_up(c"cuGraphConditionalHandleCreate")?;
        let add: AddNode = look_up(c"cuGraphAddNode")?;
        let mut node = NodeParameters {
            node_type: CONDITIONAL_NODE,
            condition_type: WHILE,
            body_count: 1,
            ..mem::zeroed()
        };
        call!(cuCtxGetCurrent(&mut node.context))?;
        let created = create(&mut node.condition, graph, node.context, 1, ASSIGN_DEFAULT);
        checked("cuGraphConditionalHandleCreate", created)?;
        checked(
            "cuGraphAddNode",
            add(&mut ptr::null_mut(), graph, ptr::null(), ptr::null(), 0, &mut node),
        )?;
        Ok((*node.bodies, node.condition))
    }
}

impl Drop for Pursuit {
    fn drop(&mut self) {
        // SAFETY: each handle is live, or null and refused.
        unsafe {
            sys::cuGraphExecDestroy(self.executable);
            sys::cuGraphDestroy(self.graph);
        }
    }
}
