//! The four scopes.

use core::marker::PhantomData;
use core::ops::Deref;

use bytemuck::Pod;

use super::scratch::{self, Scratch};
use super::state::NoState;
use super::team::{self, Team};
use super::width::{self, Together, Width};
use crate::block::{self, LaneContext};
use crate::wire::{Kind, Link};

/// The scope of a handler that runs on one lane.
pub type Thread<State = NoState> = Lanes<width::Thread, State>;
/// The scope of a handler that runs on the 32 lanes of a warp.
pub type Warp<State = NoState, S = ()> = Lanes<width::Warp, State, S>;
/// The scope of a handler that runs on every lane of one block.
pub type Block<State = NoState, S = ()> = Lanes<width::Block, State, S>;
/// The scope of a handler that runs on every lane of every block of the bus.
pub type Grid<State = NoState, S = ()> = Lanes<width::Grid, State, S>;

mod sealed {
    pub trait Sealed {}
}

/// One of [`Thread`], [`Warp`], [`Block`] and [`Grid`].
pub trait Scope: sealed::Sealed {
    /// The state that its handler reads.
    type State;
    #[doc(hidden)]
    const KIND: Kind;
    /// The size of the scratch memory that it declares.
    #[doc(hidden)]
    const SCRATCH_BYTES: usize;
    /// The context must be the caller's own, in a command of this scope whose table's state fits, in
    /// a block with the scratch memory that it needs.
    #[doc(hidden)]
    unsafe fn new(context: LaneContext) -> Self;
    /// Its context, as the handler's barriers have left it.
    #[doc(hidden)]
    fn context(&self) -> LaneContext;
    /// This lane's index, and the number of lanes.
    #[doc(hidden)]
    fn place(&self) -> (usize, usize);
}

/// One lane's view of the lanes that run a command. Use it by its names: [`Thread`], [`Warp`],
/// [`Block`] and [`Grid`].
///
/// The first three dereference to a [`Team`], for barriers, reductions and scratch memory. A grid
/// has one for each [`block`](Grid::block). `State` is the table's state type, if the handler reads
/// it, and `S` is the layout of its [`Scratch`] memory, if it declares one.
pub struct Lanes<W, State, S = ()> {
    team: Team<W>,
    scratch_start: u32,
    types: PhantomData<(State, S)>,
}

impl<W, State, S> sealed::Sealed for Lanes<W, State, S> {}

impl<W: Width, State, S: Scratch> Scope for Lanes<W, State, S> {
    type State = State;
    const KIND: Kind = W::KIND;
    const SCRATCH_BYTES: usize = {
        assert!(align_of::<S>() <= 16, "scratch memory is aligned to at most 16 bytes");
        assert!(
            size_of::<S>() == 0 || !matches!(W::KIND, Kind::Thread),
            "one lane has nobody to share scratch memory with: use local variables"
        );
        size_of::<S>()
    };

    #[inline(always)]
    unsafe fn new(mut context: LaneContext) -> Self {
        let mut scratch_start = 0;
        if Self::SCRATCH_BYTES != 0 {
            let bytes = core::mem::take(&mut context.scratch_bytes);
            (scratch_start, _) = scratch::part(W::KIND, context.lane, context.lanes, bytes);
        }
        Self { team: Team::new(context), scratch_start, types: PhantomData }
    }

    #[inline(always)]
    fn context(&self) -> LaneContext {
        self.team.context()
    }

    #[inline(always)]
    fn place(&self) -> (usize, usize) {
        let (index, count) = self.team.place();
        (index as usize, count as usize)
    }
}

impl<W: Width, State, S: Scratch> Lanes<W, State, S> {
    /// This lane's index, from 0.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.place().0
    }

    /// The number of lanes.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.place().1
    }

    /// This lane's indices below `len`: those that it would own in a buffer of that length.
    #[inline(always)]
    pub fn indices(&self, len: usize) -> impl Iterator<Item = usize> + use<W, State, S> {
        team::indices(self.index(), self.count(), len)
    }

    /// The scratch memory that the scope declares: one for each block, or for each warp in a [`Warp`]
    /// handler. It starts with whatever was left in it.
    #[inline(always)]
    pub fn shared(&self) -> &S {
        // SAFETY: the bus checked that the part holds an `S`, which it is aligned for. Any bits are a
        // valid `S`, it has only shared accesses, and the handler has no other view of the memory.
        unsafe { &*block::scratch().add(self.scratch_start as usize).cast() }
    }
}

impl<W: Width, State: Pod, S> Lanes<W, State, S> {
    /// The value that the bus was opened with.
    #[inline(always)]
    pub fn state(&self) -> &State {
        // SAFETY: `new` was promised that the table's state has this type. Nothing writes it.
        unsafe { Link::new(self.team.context().state.address()) }.get()
    }
}

impl<W: Together, State, S> Deref for Lanes<W, State, S> {
    type Target = Team<W>;

    #[inline(always)]
    fn deref(&self) -> &Team<W> {
        &self.team
    }
}

impl<State, S> Grid<State, S> {
    /// The lanes of this lane's block.
    ///
    /// There is no barrier across blocks, which may run one after another. Use a second command.
    #[inline(always)]
    pub fn block(&self) -> &Team<width::Block> {
        // SAFETY: a grid command has the whole block, as a block command does.
        unsafe { self.team.with_width() }
    }

    /// The lanes of this lane's warp.
    #[inline(always)]
    pub fn warp(&self) -> &Team<width::Warp> {
        self.block().warp()
    }

    /// This block's index, from 0.
    #[inline(always)]
    pub fn block_index(&self) -> usize {
        self.team.context().block as usize
    }

    /// The number of blocks.
    #[inline(always)]
    pub fn blocks(&self) -> usize {
        self.team.context().blocks as usize
    }
}
