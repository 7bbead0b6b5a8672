//! An ordinary kernel, launched through `cust`, takes turns with bus commands on one buffer. The
//! GPU keeps them in order: the host enqueues every round, and waits only for the answer.
#![cfg_attr(target_os = "cuda", no_std, feature(abi_ptx, stdarch_nvptx))]

#[cfg(all(feature = "cuda", not(target_os = "cuda")))]
pub mod host;
#[cfg(target_os = "cuda")]
mod kernel;

use sentinel_ops::{Saxpy, Sum};

sentinel_kernel::table!(
    /// The bus's handlers. The table's PTX holds the ordinary kernel too.
    pub Ops { Saxpy, Sum }
);
