//! The device side of the Sentinel bus: what a handler crate needs.
//!
//! A command is a struct of plain data and buffer handles. Its [`Handler`] runs on one lane, a
//! warp, a block or the whole grid. A [`table!`] lists the handlers that a bus can run.
//!
//! ```
//! use sentinel_kernel::{Block, Command, Fault, Handler, In, InOut};
//!
//! #[derive(Command)]
//! pub struct Saxpy<'a> {
//!     pub a: f32,
//!     pub x: In<'a, f32>,
//!     pub y: InOut<'a, f32>,
//! }
//!
//! impl Handler for Saxpy<'_> {
//!     type Scope = Block;
//!
//!     fn run(self, lanes: &Block) -> Result<(), Fault> {
//!         let x = self.x.view(lanes);
//!         for (i, y) in self.y.share(lanes) {
//!             *y += self.a * x[i];
//!         }
//!         Ok(())
//!     }
//! }
//! ```
//!
//! The same source is compiled to PTX for the GPU and natively for the CPU backend.
#![no_std]
#![cfg_attr(
    target_arch = "nvptx64",
    feature(abi_ptx, asm_experimental_arch, allow_internal_unstable),
    allow(internal_features)
)]

#[cfg(not(target_arch = "nvptx64"))]
extern crate std;

mod arch;
mod atomic;
mod block;
#[cfg(target_arch = "nvptx64")]
mod clock_check;
mod command;
mod dispatch;
mod element;
mod fault;
pub mod math;
mod scope;
mod table;
#[doc(hidden)]
pub mod wire;

pub use atomic::{Atomic, AtomicInteger, AtomicNumber};
pub use bytemuck::{self, Pod, Zeroable};
pub use command::{
    Argument, Atomics, Command, Handler, In, InOut, InOwn, List, MAX_ARGUMENT_BYTES,
    MAX_DATA_BYTES, MAX_LEN, MAX_REPLY_BYTES, Nop, Out, Owned, ReadShare, Returns, Share,
};
pub use command::{Matrix, Rows, Tile, Tiles};
pub use element::{Wide, Widen};
pub use fault::Fault;
pub use half::{self, bf16, f16};
pub use scope::{Block, Grid, Lanes, NoState, Scope, Team, Thread, Warp, width};
pub use scope::{Holds, Inputs, Owner, Scratch, Shared, gather};
pub use sentinel_macros::{Command, Scratch, table};
pub use table::{Serves, Table};

/// What the macros and `sentinel-host` need, and handlers do not.
#[doc(hidden)]
pub mod internal {
    pub use crate::arch::print_line;
    pub use crate::block::BLOCK_BYTES;
    /// Commands described and built at run time.
    #[cfg(not(target_arch = "nvptx64"))]
    pub mod reflect {
        pub use crate::command::reflect::*;
        pub use crate::table::Lister;
    }
    pub use crate::command::{Access, Partition};
    pub use crate::command::{
        Addresses, Data, Decoder, Encoder, Extent, Fingerprint, ReplyCell, ReplyTo, ResultPlace,
    };
    #[cfg(not(target_arch = "nvptx64"))]
    pub use crate::dispatch::CpuBlock;
    #[cfg(target_arch = "nvptx64")]
    pub use crate::dispatch::run;
    pub use crate::table::{HandlerInfo, Visitor};
}

/// Prints a line from a handler, for debugging, with the arguments of `std::println!`.
///
/// Every lane that reaches it prints. On a GPU a line is cut to 255 bytes, and appears on standard
/// output when the bus next parks.
#[macro_export]
macro_rules! println {
    ($($argument:tt)*) => {
        $crate::internal::print_line(::core::format_args!($($argument)*))
    };
}
