//! The lanes, warps or blocks among which a scope divides an output.

use super::lanes::{Block, Lanes, Scope, Thread, Warp};
use super::scratch::Scratch;
use super::state::NoState;
use super::width::{self, Together, Width};
use crate::wire::{Kind, WARP};

/// What owns a row or a tile: one lane ([`Thread`]), a [`Warp`] or a [`Block`].
#[diagnostic::on_unimplemented(
    message = "a row or a tile belongs to a `Thread`, a `Warp` or a `Block`"
)]
pub trait Owner: Scope {}

impl<W: Together> Owner for Lanes<W, NoState> {}

/// A scope that consists of one or more `O`.
#[diagnostic::on_unimplemented(
    message = "this output is divided among teams that are wider than the handler's scope",
    note = "give it a narrower owner, or the handler a wider scope"
)]
pub trait Holds<O: Owner>: Scope {}

impl<W: Width, State, S: Scratch> Holds<Thread> for Lanes<W, State, S> {}
impl<State, S: Scratch> Holds<Warp> for Lanes<width::Warp, State, S> {}
impl<State, S: Scratch> Holds<Warp> for Lanes<width::Block, State, S> {}
impl<State, S: Scratch> Holds<Warp> for Lanes<width::Grid, State, S> {}
impl<State, S: Scratch> Holds<Block> for Lanes<width::Block, State, S> {}
impl<State, S: Scratch> Holds<Block> for Lanes<width::Grid, State, S> {}

/// A lane's place among a scope's owners. No two of its lanes have the same `team` and `lane`.
#[derive(Clone, Copy)]
pub struct Membership {
    pub team: u32,
    pub teams: u32,
    /// Within the team.
    pub lane: u32,
    pub lanes: u32,
}

impl Membership {
    #[inline(always)]
    pub fn of<O: Owner, S: Holds<O>>(scope: &S) -> Self {
        let (context, (index, count)) = (scope.context(), scope.place());
        let (index, count) = (index as u32, count as u32);
        let (block, blocks) =
            if S::KIND == Kind::Grid { (context.block, context.blocks) } else { (0, 1) };
        match O::KIND {
            Kind::Block => {
                Self { team: block, teams: blocks, lane: context.lane, lanes: context.lanes }
            }
            Kind::Warp => {
                // A few rows go to as many blocks, each of which has its own path to memory.
                let warp = if S::KIND == Kind::Warp { 0 } else { context.lane / WARP };
                let (team, lane) = (warp * blocks + block, context.lane % WARP);
                Self { team, teams: count / WARP, lane, lanes: WARP }
            }
            _ => Self { team: index, teams: count, lane: 0, lanes: 1 },
        }
    }
}
