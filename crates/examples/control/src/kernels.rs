//! The baselines' kernels. Each runs as one block with a thread for each neuron, and needs `cells`
//! and `action` to itself.
#![allow(unsafe_code)]

use core::arch::nvptx::{_syncthreads, _thread_idx_x};

use crate::model::{Network, Observation, WIDTH, force};

#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn act(
    network: &Network,
    cells: *mut [[f32; WIDTH]; 2],
    action: *mut f32,
    a: f32,
    b: f32,
    c: f32,
    d: f32,
) {
    // SAFETY: promised by the caller.
    unsafe { evaluate(network, cells, action, [a, b, c, d]) }
}

/// Aligned, so that one read across PCIe fetches it.
#[derive(Clone, Copy)]
#[repr(C, align(16))]
struct Staged(Observation);

/// As `act`, for a graph, whose arguments are fixed.
#[unsafe(no_mangle)]
unsafe extern "ptx-kernel" fn act_from_memory(
    network: &Network,
    cells: *mut [[f32; WIDTH]; 2],
    action: *mut f32,
    observation: &Staged,
) {
    // SAFETY: promised by the caller.
    unsafe { evaluate(network, cells, action, observation.0) }
}

#[inline(always)]
unsafe fn evaluate(
    network: &Network,
    cells: *mut [[f32; WIDTH]; 2],
    action: *mut f32,
    observation: Observation,
) {
    // SAFETY: each thread writes its own cells, and reads the others' only after a barrier.
    unsafe {
        let index = _thread_idx_x() as usize % WIDTH;
        let neuron = network.neuron(index);
        (*cells)[0][index] = neuron.sense(observation);
        _syncthreads();
        (*cells)[1][index] = neuron.vote(|i| (*cells)[0][i]);
        _syncthreads();
        if index == 0 {
            action.write(force(|i| (*cells)[1][i]));
        }
    }
}
