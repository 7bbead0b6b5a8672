//! What one thread at a time can do with the bus: open, launch, submit and close.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::Instant;

use bytemuck::Zeroable;
use sentinel_host::{Bus, Cause, Config, Error, MAX_LEN, Memory, Nop, Scheduling, Table};

use crate::arguments::{Arguments, Commands, Rejection, plain};
use crate::status::{Status, cannot_start, code, fail, note};
use crate::watch::Watch;
use crate::{
    SC_ERR_ALREADY_RUNNING, SC_ERR_KERNEL_DEAD, SC_OP_NOP, SC_OP_SHUTDOWN,
    SC_RING_CAPACITY_DEFAULT, device,
};

/// One call of `sc_submit`.
#[derive(Clone, Copy)]
pub struct Request {
    pub opcode: u8,
    pub arguments: Arguments,
    /// The fence to signal.
    pub fence: Option<u32>,
}

pub struct Submitter<C: Commands> {
    bus: Bus<C::Table>,
    pub watch: Arc<Watch>,
    /// From launch until `SC_OP_SHUTDOWN`.
    is_open: bool,
    /// What was submitted before the launch.
    held: Vec<Request>,
    sequence: u16,
}

impl<C: Commands> Submitter<C> {
    pub fn open(device: c_int, capacity: u32, pin_core: c_int) -> Status<Self> {
        let capacity = if capacity == 0 { SC_RING_CAPACITY_DEFAULT } else { capacity };
        let negative =
            |_| cannot_start(format_args!("there is no device {device}: they are numbered from 0"));
        let config = Config {
            backend: device::backend()?,
            device: device.try_into().map_err(negative)?,
            capacity: (capacity as usize).next_power_of_two().max(2),
            // Every handle from C is foreign.
            ring: Some(Memory::Pinned),
            ..Config::default()
        };
        let bus = Bus::open_with_state(config, Zeroable::zeroed()).map_err(cannot_start)?;
        bus.park(bus.config().timeout).map_err(cannot_start)?;
        device::select_and_synchronize(bus.config())?;
        if let Ok(core) = pin_core.try_into() {
            Scheduling { core, fifo: true }.apply().unwrap_or_else(note);
        }
        Ok(Self {
            watch: Arc::new(Watch::new(bus.monitor())),
            bus,
            is_open: false,
            held: Vec::new(),
            sequence: 0,
        })
    }

    pub fn launch(&mut self, user_data: u64) -> Status {
        if self.watch.launched.get().is_some() {
            return Err(fail(SC_ERR_ALREADY_RUNNING, "the bus has already been launched"));
        }
        self.watch.check().map_err(code)?;
        device::select_and_synchronize(self.bus.config())?;
        self.bus
            .set_state(plain(user_data))
            .and_then(|()| self.bus.launch())
            .map_err(cannot_start)?;
        self.watch.launched.get_or_init(Instant::now);
        self.is_open = true;
        // SAFETY: each request came through `submit`, whose caller's promise lasts until it has run.
        let sent = mem::take(&mut self.held)
            .into_iter()
            .try_for_each(|request| unsafe { self.send(request) });
        self.watch.held.store(0, Release);
        sent
    }

    /// Gives the command's sequence id.
    ///
    /// # Safety
    ///
    /// As for [`Commands::submit`].
    #[inline(always)]
    pub unsafe fn submit(&mut self, request: Request) -> Status<u16> {
        if self.is_open {
            // SAFETY: promised by the caller.
            unsafe { self.send(request) }?;
        } else {
            self.hold(request)?;
        }
        let next = self.sequence.wrapping_add(1);
        Ok(mem::replace(&mut self.sequence, next))
    }

    #[cold]
    fn hold(&mut self, request: Request) -> Status {
        let is_last = |request: &Request| request.opcode == SC_OP_SHUTDOWN;
        if self.watch.launched.get().is_some() || self.held.last().is_some_and(is_last) {
            return Err(fail(
                SC_ERR_KERNEL_DEAD,
                "the bus takes no command after SC_OP_SHUTDOWN: call sc_shutdown",
            ));
        }
        request.fence.map(|id| self.watch.fence(id)).transpose()?;
        if self.held.len() == self.bus.config().capacity {
            return Err(code(Error::Full));
        }
        self.held.push(request);
        self.watch.held.store(self.held.len() as u32, Release);
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Commands::submit`].
    #[inline(always)]
    unsafe fn send(&mut self, Request { opcode, arguments, fence }: Request) -> Status {
        let (bus, watch) = (&mut self.bus, &*self.watch);
        let fence = fence.map(|id| watch.fence(id).map(|place| (id, place))).transpose()?;
        let sent = if opcode == SC_OP_NOP {
            bus.try_submit(Nop).map(drop).map_err(Rejection::Bus)
        } else {
            // SAFETY: promised by the caller.
            unsafe { C::submit(bus, opcode, arguments) }
        };
        if let Err(rejection) = sent {
            Self::send_in_its_place(bus, opcode, rejection).map_err(code)?;
        }
        if let Some((id, place)) = fence {
            let fence = place
                .get_or_init(|| bus.fence(id as usize).expect("the one queue has every fence"));
            bus.signal(fence).map_err(code)?;
            // A program that waited for the last signal will wait for this one.
            if watch.awaited.load(Relaxed) {
                bus.expedite();
                watch.awaited.store(false, Relaxed);
            }
        }
        if opcode == SC_OP_SHUTDOWN {
            self.is_open = false;
            watch.stopping.store(true, Release);
        }
        Ok(())
    }

    /// Sends what stands for a command that has no handler, so that it is counted in its turn.
    #[cold]
    fn send_in_its_place(
        bus: &mut Bus<C::Table>,
        opcode: u8,
        rejection: Rejection,
    ) -> Result<(), Error> {
        match rejection {
            Rejection::Bus(error) => return Err(error),
            Rejection::UnknownOpcode if opcode == SC_OP_SHUTDOWN => {
                return bus.try_submit(Nop).map(drop);
            }
            Rejection::UnknownOpcode => note(format_args!("no handler has opcode {opcode:#04x}")),
            Rejection::BadBuffer => note(format_args!(
                "a command with opcode {opcode:#04x} has a null or misaligned pointer, or a count above {MAX_LEN}"
            )),
        }
        let is_taken =
            |opcode| C::Table::HANDLERS.iter().any(|handler| handler.control.opcode() == opcode);
        let vacant = (1..).find(|&opcode| !is_taken(opcode)).unwrap_or_default();
        // SAFETY: no handler has the opcode, so the command only fails.
        unsafe { bus.try_submit_raw(vacant, []) }.map(drop)
    }

    pub fn close(self) -> Status {
        let timeout = self.bus.config().timeout;
        match self.bus.shutdown(timeout) {
            Err(Error::Failed(failure)) if failure.cause == Cause::UnknownOpcode => {
                note("a command failed for an unknown opcode, or a bad pointer or count");
            }
            Err(Error::Failed(failure)) => note(failure),
            other => other.map_err(code)?,
        }
        Ok(())
    }
}
