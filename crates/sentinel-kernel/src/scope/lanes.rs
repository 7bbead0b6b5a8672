//! The four scopes.

use core::marker::PhantomData;
use core::ops::Deref;

use bytemuck::Pod;

use super::state::NoState;
use super::team::Team;
use super::width::{self, Together, Width};
use crate::block::LaneContext;
use crate::wire::{Kind, Link};

/// The scope of a handler that runs on one lane.
pub type Thread<State = NoState> = Lanes<width::Thread, State>;
/// The scope of a handler that runs on the 32 lanes of a warp.
pub type Warp<State = NoState> = Lanes<width::Warp, State>;
/// The scope of a handler that runs on every lane of one block.
pub type Block<State = NoState> = Lanes<width::Block, State>;
/// The scope of a handler that runs on every lane of every block of the bus.
pub type Grid<State = NoState> = Lanes<width::Grid, State>;

mod sealed {
    pub trait Sealed {}
}

/// One of [`Thread`], [`Warp`], [`Block`] and [`Grid`].
pub trait Scope: sealed::Sealed {
    /// The state that its handler reads.
    type State;
    #[doc(hidden)]
    const KIND: Kind;
    /// The context must be the caller's own, in a command of this scope whose table's state fits.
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
/// it.
pub struct Lanes<W, State> {
    team: Team<W>,
    state: PhantomData<State>,
}

impl<W, State> sealed::Sealed for Lanes<W, State> {}

impl<W: Width, State> Scope for Lanes<W, State> {
    type State = State;
    const KIND: Kind = W::KIND;

    #[inline(always)]
    unsafe fn new(context: LaneContext) -> Self {
        Self { team: Team::new(context), state: PhantomData }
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

impl<W: Width, State> Lanes<W, State> {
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
    pub fn indices(&self, len: usize) -> impl Iterator<Item = usize> + use<W, State> {
        let (mut next, count) = self.place();
        core::iter::from_fn(move || {
            let index = next;
            next = next.saturating_add(count);
            (index < len).then_some(index)
        })
    }
}

impl<W: Width, State: Pod> Lanes<W, State> {
    /// The value that the bus was opened with.
    #[inline(always)]
    pub fn state(&self) -> &State {
        // SAFETY: `new` was promised that the table's state has this type. Nothing writes it.
        unsafe { Link::new(self.team.context().state.address()) }.get()
    }
}

impl<W: Together, State> Deref for Lanes<W, State> {
    type Target = Team<W>;

    #[inline(always)]
    fn deref(&self) -> &Team<W> {
        &self.team
    }
}

impl<State> Grid<State> {
    /// The lanes of this lane's block.
    ///
    /// There is no barrier across blocks, which may run one after another. Use a second command.
    #[inline(always)]
    pub fn block(&self) -> &Team<width::Block> {
        // SAFETY: a grid command has the whole block, as a block command does.
        unsafe { self.team.with_width() }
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
