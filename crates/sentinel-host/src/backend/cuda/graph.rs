//! The two graphs through which a bus's kernel is launched.
//!
//! A graph whose parameters have not changed starts some 3 µs sooner than a plain launch. A graph can
//! also loop. A panic ends a launch early, and a relaunch from the host could be stuck behind a driver
//! call that waits for whoever waits for the launch's goal. So the GPU repeats such a launch by itself.

use std::ffi::{c_uint, c_void};
use std::{mem, ptr};

use cust::sys::{self, CUcontext, CUgraph, CUgraphExec, CUgraphNode};
use sentinel_kernel::wire::Launch;

use super::driver::{Entered, Stream, call, checked};
use super::module::Module;
use crate::error::Result;

// `cust::sys` is older than conditional nodes. These are as in `cuda.h` of CUDA 12.3.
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

unsafe extern "C" {
    fn cuGraphConditionalHandleCreate(
        condition: *mut u64,
        graph: CUgraph,
        context: CUcontext,
        default: c_uint,
        flags: c_uint,
    ) -> u32;
    fn cuGraphAddNode_v2(
        node: *mut CUgraphNode,
        graph: CUgraph,
        dependencies: *const CUgraphNode,
        edges: *const c_void,
        count: usize,
        parameters: *mut NodeParameters,
    ) -> u32;
}

/// A graph with the dispatcher in it.
pub struct Graph {
    graph: CUgraph,
    executable: CUgraphExec,
    dispatcher: CUgraphNode,
    /// The dispatcher's present parameters.
    words: [u64; Launch::WORDS],
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Graph {}

impl Graph {
    /// Runs the dispatcher once.
    pub fn once(entered: &Entered, module: &Module) -> Result<Self> {
        // SAFETY: the graph is live.
        Self::build(entered, |graph| unsafe { add_dispatcher(graph, module) })
    }

    /// Runs the dispatcher of the bus whose context is at `context`, until it has reached its goal.
    pub fn until_goal(entered: &Entered, module: &Module, context: u64) -> Result<Self> {
        // SAFETY: the graph is live, the body is part of it, and those are the repeater's parameters.
        Self::build(entered, |graph| unsafe {
            let (body, condition) = add_loop(graph)?;
            let dispatcher = add_dispatcher(body, module)?;
            module.repeater.with_parameters([context, condition], |parameters| {
                call!(cuGraphAddKernelNode(&mut ptr::null_mut(), body, &dispatcher, 1, parameters))
            })?;
            Ok(dispatcher)
        })
    }

    /// `fill` adds the nodes to an empty graph, and returns the dispatcher's.
    fn build(_: &Entered, fill: impl FnOnce(CUgraph) -> Result<CUgraphNode>) -> Result<Self> {
        let mut new = Self {
            graph: ptr::null_mut(),
            executable: ptr::null_mut(),
            dispatcher: ptr::null_mut(),
            words: [0; Launch::WORDS],
        };
        // SAFETY: the pointer is a valid place for the result.
        unsafe { call!(cuGraphCreate(&mut new.graph, 0)) }?;
        new.dispatcher = fill(new.graph)?;
        // SAFETY: as above.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut new.executable, new.graph, 0)) }?;
        Ok(new)
    }

    /// Enqueues `launch`.
    ///
    /// # Safety
    ///
    /// As for any launch. The module and the context must be those that the graph was made for.
    pub unsafe fn launch(
        &mut self,
        module: &Module,
        launch: Launch,
        stream: &Stream,
    ) -> Result<()> {
        if self.words != launch.words() {
            // SAFETY: those are the kernel's parameters. Launches that are already enqueued keep theirs.
            module.dispatcher.with_parameters(launch.words(), |parameters| unsafe {
                call!(cuGraphExecKernelNodeSetParams(self.executable, self.dispatcher, parameters))
            })?;
            self.words = launch.words();
        }
        // SAFETY: promised by the caller.
        unsafe { call!(cuGraphLaunch(self.executable, stream.0)) }
    }
}

/// Adds the dispatcher, with zeros for parameters, which no launch has.
///
/// # Safety
///
/// The graph must be live, and a context entered.
unsafe fn add_dispatcher(graph: CUgraph, module: &Module) -> Result<CUgraphNode> {
    let mut node = ptr::null_mut();
    // SAFETY: promised by the caller, and the driver copies the parameters.
    module.dispatcher.with_parameters([0; Launch::WORDS], |parameters| unsafe {
        call!(cuGraphAddKernelNode(&mut node, graph, ptr::null(), 0, parameters))
    })?;
    Ok(node)
}

/// Adds a `while` node whose condition starts true. Returns its empty body and the condition.
///
/// # Safety
///
/// The graph must be live, and a context entered.
unsafe fn add_loop(graph: CUgraph) -> Result<(CUgraph, u64)> {
    // SAFETY: zero is valid for each field, and each pointer is a
    // valid place for its result. On success `bodies` points to one graph.
    unsafe {
        let mut node = NodeParameters {
            node_type: CONDITIONAL_NODE,
            condition_type: WHILE,
            body_count: 1,
            ..mem::zeroed()
        };
        call!(cuCtxGetCurrent(&mut node.context))?;
        let created = cuGraphConditionalHandleCreate(
            &mut node.condition,
            graph,
            node.context,
            1,
            ASSIGN_DEFAULT,
        );
        checked("cuGraphConditionalHandleCreate", created)?;
        checked(
            "cuGraphAddNode",
            cuGraphAddNode_v2(&mut ptr::null_mut(), graph, ptr::null(), ptr::null(), 0, &mut node),
        )?;
        Ok((*node.bodies, node.condition))
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: each handle is live, or null and refused.
        unsafe {
            sys::cuGraphExecDestroy(self.executable);
            sys::cuGraphDestroy(self.graph);
        }
    }
}
