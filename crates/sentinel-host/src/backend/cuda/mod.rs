//! The GPU backend, and the only code of the bus that names cust.
#![allow(unsafe_code)]

mod agreement;
mod describe;
mod driver;
mod event;
mod forwarders;
mod gpu;
mod graph;
mod mapped;
mod module;
mod pinned;
mod vulkan;

pub use agreement::check as check_table;
pub use cust;
pub use describe::describe;
pub use driver::{CudaStream, select, synchronize};
pub use event::CudaEvent;
pub use gpu::Gpu;
pub use mapped::prepare as prepare_to_map;
