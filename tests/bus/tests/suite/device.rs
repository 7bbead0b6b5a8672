//! A GPU that is reset under a bus, and one whose clock stands still.
#![allow(unsafe_code)]

use sentinel_host::cust::sys::{CUresult, cuDevicePrimaryCtxReset_v2};
use sentinel_host::{Bus, Error, Memory, Nop, Residency, Table};
use sentinel_kernel::internal::{HandlerInfo, Visitor};
use sentinel_suite::*;

use crate::rig::{Result, Rig};

cases![
    after_a_reset_calls_fail_and_a_new_bus_works,
    a_reset_ends_a_warm_bus,
    a_clock_that_stands_still_is_refused,
];

fn reset_and_reopen(rig: &Rig, residency: Residency) -> Result {
    let mut bus = rig.open_with(|config| config.residency = residency)?;
    let (mut pinned, on_device) = (bus.pinned(&[0])?, bus.upload(&[0; 100_000])?);
    bus.submit(Step::<Thread>::new(pinned.write(), 5))?;
    let borrowed = pinned.as_slice()?;
    // SAFETY: only the bus has used the context.
    assert_eq!(unsafe { cuDevicePrimaryCtxReset_v2(0) }, CUresult::CUDA_SUCCESS);
    // It gets the same context handle, and perhaps the same addresses.
    let mut next = rig.open()?;
    let mut kept = next.upload(&[0; 100_000])?;
    assert_eq!(borrowed, [5]);
    assert!(!bus.is_running());
    assert!(bus.call(Nop).and_then(|reply| reply.wait(patience())).is_err());
    assert_error!(on_device.to_vec(), Error::Reset, "reset");
    assert_error!(bus.zeroed::<u8>(Memory::Device, 1 << 20), Error::Reset);
    assert!(bus.shutdown(patience()).is_err());
    drop((pinned, on_device));
    next.submit(Step::<Block>::new(kept.write(), 6))?;
    assert_eq!(kept.to_vec()?, [6; 100_000]);
    Ok(())
}

fn after_a_reset_calls_fail_and_a_new_bus_works(rig: &Rig) -> Result {
    rig.apart(&[], || reset_and_reopen(rig, Residency::default())).map(drop)
}

fn a_reset_ends_a_warm_bus(rig: &Rig) -> Result {
    rig.apart(&[], || reset_and_reopen(rig, Residency::WARM)).map(drop)
}

/// [`Tests`], with 0 in place of every reading of the clock.
enum Frozen {}

// SAFETY: it is the same dispatcher, and it is never launched.
unsafe impl Table for Frozen {
    type State = ();
    const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/frozen.ptx"));
    const ENTRY: &str = Tests::ENTRY;
    const HANDLERS: &[HandlerInfo] = Tests::HANDLERS;
    const FACTS: &[(&str, u64)] = Tests::FACTS;

    fn visit<'a, V: Visitor<'a, ()>>(opcode: u32, visitor: V) -> V::Output {
        Tests::visit(opcode, visitor)
    }
}

fn a_clock_that_stands_still_is_refused(rig: &Rig) -> Result {
    assert_error!(Bus::<Frozen>::open_with(rig.config()), Error::Unsupported(_), "stands still");
    Ok(())
}
