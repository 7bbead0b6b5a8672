//! Scratch memory whose layout a handler declares as a type.

use core::cell::UnsafeCell;

use bytemuck::Pod;

use crate::arch::{self, Access};
use crate::atomic::{Atomic, AtomicNumber};
use crate::wire::{Kind, WARP};

/// A layout for scratch memory: a [`Shared`], an [`Atomic`], an array of layouts, or a struct of them
/// with `#[derive(Scratch)]`.
///
/// A handler declares it in its scope, as in `Block<NoState, Layout>`, and reaches it through
/// [`shared`](crate::Lanes::shared).
///
/// # Safety
///
/// Each byte must be padding, or part of a `Shared` or an `Atomic`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot lie in scratch memory",
    note = "scratch memory holds `Shared<T>`, `Atomic<T>`, and arrays and `#[derive(Scratch)]` structs of those"
)]
pub unsafe trait Scratch {}

// SAFETY: it has no bytes.
unsafe impl Scratch for () {}
// SAFETY: it is one of the two.
unsafe impl<T: Pod> Scratch for Shared<T> {}
// SAFETY: it is the other.
unsafe impl<T: AtomicNumber> Scratch for Atomic<T> {}
// SAFETY: its bytes are those of its elements.
unsafe impl<S: Scratch, const N: usize> Scratch for [S; N] {}

/// A value in scratch memory. It moves in accesses as wide as its alignment, up to 16 bytes.
///
/// Lanes see each other's writes after a barrier. The CPU backend fails a command in which one lane
/// sets a value that another gets, with no barrier between. A GPU would give some mixture of old
/// and new.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

impl<T: Pod> Shared<T> {
    /// Reads the value.
    #[track_caller]
    #[inline(always)]
    pub fn get(&self) -> T {
        arch::check_access(self.0.get().cast(), Access::Get);
        // SAFETY: a `Shared` is only ever part of the scratch memory of the caller's block.
        unsafe { arch::load_scratch(self.0.get()) }
    }

    /// Writes the value.
    #[track_caller]
    #[inline(always)]
    pub fn set(&self, value: T) {
        arch::check_access(self.0.get().cast(), Access::Set);
        // SAFETY: as in `get`.
        unsafe { arch::store_scratch(self.0.get(), value) }
    }
}

/// A thread's or a warp's part of the scratch memory is a multiple of this for each of its lanes.
const GRAIN: u32 = 8;

/// Where a lane's team has its part of a block's scratch memory, and how long that is.
#[inline(always)]
pub(super) fn part(scope: Kind, lane: u32, lanes: u32, scratch_bytes: u32) -> (u32, u32) {
    let size = match scope {
        Kind::Block | Kind::Grid => return (0, scratch_bytes),
        Kind::Warp => WARP,
        Kind::Thread | Kind::Wait => 1,
    };
    // A thread's part lies within its warp's, since a wave runs the two scopes side by side.
    let bytes = scratch_bytes / lanes / GRAIN * GRAIN * size;
    (lane / size * bytes, bytes)
}

/// The least scratch memory at which each [`part`] of a block of `lanes` holds `declared` bytes.
pub fn scratch_needed(scope: Kind, declared: usize, lanes: u32) -> usize {
    match scope {
        Kind::Warp => declared.div_ceil((GRAIN * WARP) as usize) * (GRAIN * lanes) as usize,
        _ => declared,
    }
}
