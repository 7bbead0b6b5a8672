//! What a running handler knows of the lanes that run it.
#![allow(unsafe_code)]

mod team;

use core::marker::PhantomData;
use core::ops::Deref;

use bytemuck::Pod;

use crate::arch::opaque;
use crate::wire::{Kind, Link, WARP};

pub use team::Team;

/// The scope of a handler that runs on one lane.
pub type Thread<State = NoState> = Lanes<width::Thread, State>;
/// The scope of a handler that runs on the 32 lanes of a warp.
pub type Warp<State = NoState> = Lanes<width::Warp, State>;
/// The scope of a handler that runs on every lane of one block.
pub type Block<State = NoState> = Lanes<width::Block, State>;
/// The scope of a handler that runs on every lane of every block of the bus.
pub type Grid<State = NoState> = Lanes<width::Grid, State>;

/// The widths of the four scopes, as types.
pub mod width {
    use super::Kind;

    /// One of the types in this module.
    pub trait Width: super::sealed::Sealed + 'static {
        #[doc(hidden)]
        const KIND: Kind;
    }

    /// A width whose lanes can all wait for each other: any but [`Grid`].
    pub trait Together: Width {}

    macro_rules! widths {
        ($($name:ident),*) => {$(
            #[doc = concat!("The width of [`", stringify!($name), "`](crate::", stringify!($name), ").")]
            pub enum $name {}

            impl super::sealed::Sealed for $name {}

            impl Width for $name {
                const KIND: Kind = Kind::$name;
            }
        )*};
    }

    widths!(Thread, Warp, Block, Grid);

    impl Together for Thread {}
    impl Together for Warp {}
    impl Together for Block {}
}

use width::{Together, Width};

mod sealed {
    pub trait Sealed {}
}

/// The state type of a handler that does not read its table's state, and so fits any table.
pub enum NoState {}

/// Says that a handler with this state type fits a table whose state is `S`.
#[diagnostic::on_unimplemented(
    message = "a handler reads a state of type `{Self}`, but its table's state is `{S}`"
)]
pub trait StateOf<S>: sealed::Sealed {}

impl sealed::Sealed for NoState {}
impl<S: Pod> sealed::Sealed for S {}
impl<S: Pod> StateOf<S> for NoState {}
impl<S: Pod> StateOf<S> for S {}

/// Where a worker is, which is all that a scope is made from.
#[derive(Clone, Copy)]
pub struct Seat {
    /// Its index in its block.
    pub(crate) lane: u32,
    /// Lanes in a block.
    pub(crate) lanes: u32,
    /// The block that it is running, in a grid command.
    pub(crate) block: u32,
    pub(crate) blocks: u32,
    pub(crate) scratch_bytes: u32,
    /// 0 and 1 in turn, from one step to the next, so that word left for one is not taken for the other.
    pub(crate) parity: u32,
    pub(crate) state: Link<u8>,
}

impl Seat {
    /// The same seat, hidden from the optimiser. Otherwise it hoists what every handler in the table
    /// derives from it out of the dispatcher's loops, and each command pays for all of that.
    #[inline(always)]
    pub(crate) fn fresh(self) -> Self {
        let [lane, lanes, block, scratch_bytes] =
            [self.lane, self.lanes, self.block, self.scratch_bytes];
        Self {
            lane: opaque(lane),
            lanes: opaque(lanes),
            block: opaque(block),
            scratch_bytes: opaque(scratch_bytes),
            ..self
        }
    }
}

/// One of [`Thread`], [`Warp`], [`Block`] and [`Grid`].
pub trait Scope: sealed::Sealed {
    /// The state that its handler reads.
    type State;
    #[doc(hidden)]
    const KIND: Kind;
    /// The seat must be the caller's own, in a command of this scope whose table's state fits.
    #[doc(hidden)]
    unsafe fn new(seat: Seat) -> Self;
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
    unsafe fn new(seat: Seat) -> Self {
        Self { team: Team::new(seat), state: PhantomData }
    }

    #[inline(always)]
    fn place(&self) -> (usize, usize) {
        let (index, count) = place(W::KIND, &self.team.seat);
        (index as usize, count as usize)
    }
}

#[inline(always)]
fn place(kind: Kind, seat: &Seat) -> (u32, u32) {
    match kind {
        Kind::Thread | Kind::Wait => (0, 1),
        Kind::Warp => (seat.lane % WARP, WARP),
        Kind::Block => (seat.lane, seat.lanes),
        Kind::Grid => (seat.block * seat.lanes + seat.lane, seat.blocks * seat.lanes),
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
        unsafe { Link::new(self.team.seat.state.address()) }.get()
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
        // SAFETY: a `Team` is a transparent `Seat` at any width, and a grid command has the whole
        // block, as a block command does.
        unsafe { &*core::ptr::from_ref(&self.team).cast() }
    }

    /// This block's index, from 0.
    #[inline(always)]
    pub fn block_index(&self) -> usize {
        self.team.seat.block as usize
    }

    /// The number of blocks.
    #[inline(always)]
    pub fn blocks(&self) -> usize {
        self.team.seat.blocks as usize
    }
}
