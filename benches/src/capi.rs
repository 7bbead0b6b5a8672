//! `capi.*`: the C interface, through the symbols that a C program calls.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::hint::black_box;
use std::ptr;

use anyhow::{Result, bail, ensure};
use sentinel_bench::{Group, Run, TIMEOUT, median_ns, round_trips, timed};
use sentinel_comm::{sc_error, sc_init, sc_launch, sc_shutdown, sc_submit, sc_wait_fence};
use sentinel_export::{SC_FLAG_FENCE_SIGNAL, SC_FLAG_NONE, SC_OP_USER_BASE};
use sentinel_host::{Buffer, Bus, Memory};
use sentinel_ops::Ops;

pub const GROUPS: &[Group] = &[Group { name: "capi", measure }];

const WORDS: u64 = 256;
const BURST: u32 = 1000;

fn checked(status: c_int) -> Result<()> {
    if status < 0 {
        // SAFETY: the message is a C string, and this thread does not change it meanwhile.
        let message = unsafe { CStr::from_ptr(sc_error()) };
        bail!("{}", message.to_string_lossy());
    }
    Ok(())
}

/// The C bus, from launch to shutdown, and 1 KiB of device memory for it to fill.
struct Filler {
    words: Buffer<u32>,
    signals: u64,
    /// Behind pointers, so that they are called as in a shared library and never inlined.
    submit: unsafe extern "C" fn(u8, u8, u64, u64, u64, u64, u32) -> c_int,
    wait: extern "C" fn(u32, u64, u64) -> c_int,
}

impl Filler {
    fn start(run: &Run) -> Result<Self> {
        let words =
            Bus::<Ops>::open_with(run.config.clone())?.zeroed(Memory::Device, WORDS as usize)?;
        sentinel_export::set_backend(run.config.backend);
        // SAFETY: only this thread uses the C interface.
        checked(unsafe { sc_init(run.config.device as c_int, 0, -1) })?;
        let filler = Self {
            words,
            signals: 0,
            submit: black_box(sc_submit),
            wait: black_box(sc_wait_fence),
        };
        // SAFETY: as above.
        checked(unsafe { sc_launch(ptr::null_mut()) }).map(|()| filler)
    }

    #[inline]
    fn fill(&mut self, value: u32, flags: u8) -> Result<()> {
        // SAFETY: as above. The words outlive the bus, and are read only after a wait.
        checked(unsafe {
            (self.submit)(SC_OP_USER_BASE, flags, self.words.address(), WORDS, value.into(), 0, 0)
        })
    }

    #[inline]
    fn fill_and_wait(&mut self, value: u32) -> Result<()> {
        self.fill(value, SC_FLAG_FENCE_SIGNAL)?;
        self.signals += 1;
        checked((self.wait)(0, self.signals, TIMEOUT.as_nanos() as u64))
    }

    fn check(&self, value: u32) -> Result<()> {
        ensure!(self.words.to_vec()? == [value; WORDS as usize], "the fill left wrong words");
        Ok(())
    }
}

impl Drop for Filler {
    fn drop(&mut self) {
        // SAFETY: only this thread uses the C interface.
        unsafe { sc_shutdown() };
    }
}

fn measure(run: &mut Run) -> Result<()> {
    let (mut filler, trips) = (Filler::start(run)?, run.scaled(100_000));
    let times = round_trips(trips, |value| filler.fill_and_wait(value))?;
    filler.check(trips as u32)?;
    run.record("capi.round_trip.p50_us", times.micros(0.5));

    let enqueue = median_ns(run.scaled(500), BURST as usize, || {
        let time = timed(|| (0..BURST).try_for_each(|value| filler.fill(value, SC_FLAG_NONE)));
        filler.fill_and_wait(BURST).and(time)
    })?;
    filler.check(BURST)?;
    run.record("capi.enqueue.ns", enqueue);
    Ok(())
}
