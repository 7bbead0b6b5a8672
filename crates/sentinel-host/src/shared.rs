//! Everything that a bus's queues, buffers and supervisor share, and the memory that its kernel
//! always needs.
#![allow(unsafe_code)]

use std::mem::{ManuallyDrop, offset_of};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use sentinel_kernel::Table;
use sentinel_kernel::internal::HandlerInfo;
use sentinel_kernel::wire::{
    Context, Desk, Launch, Link, MAX_QUEUES, QueueEntry, Ring, Settings, Signals, Slot, Span,
    Status, Trace,
};

use crate::backend::{self, Device};
use crate::buffer::Heap;
use crate::channel::Channel;
use crate::completion::Wakers;
use crate::fence::Fences;
use crate::reply::{MAX_REPLIES, Replies};
use crate::residency::{Goal, Handshake};
use crate::tally::Tally;
use crate::trace::TraceLog;
use crate::{Backend, Config, DeviceInfo, Error, Memory, Residency, Result};

/// Locks a mutex whose contents are valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Shared words in pinned memory that lasts as long as the [`Shared`] that holds this.
pub struct Permanent<T: ?Sized>(NonNull<T>);

// SAFETY: it acts as a `&T`.
unsafe impl<T: ?Sized + Sync> Send for Permanent<T> {}
// SAFETY: as above.
unsafe impl<T: ?Sized + Sync> Sync for Permanent<T> {}

impl<T: ?Sized> Deref for Permanent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the heap frees the memory only when `Shared` is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T> Permanent<[T]> {
    /// # Safety
    ///
    /// `T` must be made of atomic words, so that zeros are valid and the device may write them.
    unsafe fn zeroed(heap: &Heap, device: &dyn Device, len: usize) -> Result<Self> {
        let start = heap.permanent(device, Memory::Pinned, len * size_of::<T>())?;
        Ok(Self(NonNull::slice_from_raw_parts(
            NonNull::new(start as *mut T).expect("allocations are not null"),
            len,
        )))
    }

    fn first(self) -> Permanent<T> {
        Permanent(self.0.cast())
    }
}

impl<T: ?Sized> Permanent<T> {
    pub fn address(&self) -> u64 {
        self.0.cast::<u8>().as_ptr() as u64
    }
}

pub struct Shared {
    pub config: Config,
    pub info: DeviceInfo,
    /// Indexed by opcode.
    pub handlers: Vec<Option<HandlerInfo>>,
    pub signals: Permanent<Signals>,
    pub handshake: Handshake,
    pub heap: Heap,
    pub fences: Fences,
    pub wakers: Wakers,
    pub opened: Instant,
    /// Why no more commands will run.
    pub death: OnceLock<Error>,
    /// Whether no kernel can be running, so that the memory can be freed in the end.
    pub stopped: AtomicBool,
    device: ManuallyDrop<Box<dyn Device>>,
    pub context: u64,
    /// The device address of the table's state.
    state: u64,
    channels: [OnceLock<Box<Channel>>; MAX_QUEUES],
    /// How many channels the device has been told of.
    queues: AtomicUsize,
    adding: Mutex<()>,
}

impl Shared {
    pub fn open<T: Table>(mut config: Config, state: T::State) -> Result<Self> {
        const {
            assert!(
                align_of::<T::State>() <= 256,
                "a table's state may be aligned to at most 256 bytes"
            )
        };
        #[cfg(feature = "cuda")]
        if config.backend == Backend::Cuda {
            backend::cuda::agreement::check::<T>()?;
        }
        let info = config.backend.describe(config.device)?;
        config.check(&info)?;
        let mut handlers = vec![
            None;
            T::HANDLERS
                .iter()
                .map(|handler| handler.control.opcode() as usize + 1)
                .max()
                .unwrap_or(0)
        ];
        for &handler in T::HANDLERS {
            handlers[handler.control.opcode() as usize] = Some(handler);
        }
        let (device, heap) = (backend::open::<T>(&config, &info)?, Heap::default());
        // A launch that blocks holds a lock of the driver's, which even an allocation needs.
        if device.launch_blocks() && config.residency == Residency::Always {
            config.residency = Residency::WARM;
        }
        let mut shared = Self {
            // SAFETY: `Signals` is made of atomic words.
            signals: unsafe { Permanent::zeroed(&heap, &*device, 1) }?.first(),
            handshake: Handshake::new(device.launch_blocks())?,
            config,
            info,
            handlers,
            heap,
            fences: Fences::default(),
            wakers: Wakers::default(),
            opened: Instant::now(),
            death: OnceLock::new(),
            stopped: AtomicBool::new(true),
            device: ManuallyDrop::new(device),
            context: 0,
            state: 0,
            channels: Default::default(),
            queues: AtomicUsize::new(0),
            adding: Mutex::new(()),
        };
        shared.state =
            (shared.heap).permanent(shared.device(), Memory::Device, size_of_val(&state))?;
        shared.context = shared.write_context()?;
        // SAFETY: the place was made for this type, and no kernel is running yet.
        unsafe { shared.write_state(&state) }?;
        Ok(shared)
    }

    /// Makes the kernel's context in device memory, and gives its address.
    fn write_context(&self) -> Result<u64> {
        let Config { blocks, scratch_bytes, residency, backoff, backend, .. } = self.config;
        let allocate = |bytes| self.heap.permanent(self.device(), Memory::Device, bytes);
        let context = allocate(size_of::<Context>())?;
        let nanoseconds = |time: Duration| u64::try_from(time.as_nanos()).unwrap_or(u64::MAX);
        // A GPU starts all its blocks within microseconds if it has room. Threads take longer to wake.
        let patience = Duration::from_micros(if backend == Backend::Cpu { 500 } else { 30 });
        // SAFETY: each link is to permanent, zeroed memory of the size that `Settings` states, and
        // no kernel is running yet.
        unsafe {
            let settings = Settings {
                signals: Link::new(self.signals.address()),
                desks: Link::new(allocate(blocks as usize * size_of::<Desk>())?),
                state: Link::new(self.state),
                blocks: blocks.into(),
                scratch_bytes: scratch_bytes as u64,
                lifetime_ns: nanoseconds(residency.renewal().saturating_mul(2)),
                idle_ns: nanoseconds(residency.idle()),
                patience_ns: nanoseconds(patience),
                backoff_first_ns: backoff.map_or(0, |backoff| nanoseconds(backoff.first)),
                backoff_last_ns: backoff.map_or(0, |backoff| nanoseconds(backoff.last)),
            };
            self.write_to_device(context + offset_of!(Context, settings) as u64, &settings)?;
        }
        Ok(context)
    }

    /// # Safety
    ///
    /// `State` must be the table's, and no kernel may be running.
    pub unsafe fn write_state<State>(&self, state: &State) -> Result<()> {
        // SAFETY: promised by the caller.
        unsafe { self.write_to_device(self.state, state) }
    }

    /// # Safety
    ///
    /// `address` must be device memory with room for a `T` that no kernel is using.
    unsafe fn write_to_device<T>(&self, address: u64, value: &T) -> Result<()> {
        match size_of::<T>() {
            0 => Ok(()),
            // SAFETY: promised by the caller.
            bytes => unsafe { self.device.copy(address, ptr::from_ref(value) as u64, bytes) },
        }
    }

    #[inline]
    pub fn device(&self) -> &dyn Device {
        &**self.device
    }

    #[inline]
    pub fn channel(&self, index: usize) -> &Channel {
        self.channels[index].get().expect("queue indices come from `take_channel`")
    }

    pub fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.channels.iter().map_while(|channel| channel.get().map(Box::as_ref))
    }

    /// Whether any queue has commands that have not completed.
    pub fn has_work(&self) -> bool {
        self.channels().any(|channel| channel.completed() < channel.head())
    }

    /// Gives a channel that no queue has. One with a failure is kept for those who will ask about it.
    pub fn take_channel(&self) -> Result<&Channel> {
        let _adding = lock(&self.adding);
        let index = self.queues.load(Relaxed);
        let slot = self.channels.get(index);
        // With room for a new channel, there is no need to wait for an old one.
        let timeout = if slot.is_some() { Duration::ZERO } else { self.config.timeout };
        let mut dropped: Vec<_> = self.channels().filter(|channel| channel.is_dropped()).collect();
        dropped.sort_by_cached_key(|channel| channel.head() - channel.completed());
        let mut refusal = Error::TooManyQueues;
        for channel in dropped {
            match self.wait_for(channel, channel.head(), timeout) {
                Ok(()) => {
                    channel.taken.store(true, Relaxed);
                    return Ok(channel);
                }
                Err(error @ Error::Failed(_)) => refusal = error,
                Err(error) if slot.is_none() => return Err(error),
                Err(_) => break,
            }
        }
        let slot = slot.ok_or(refusal)?;
        let channel = self.new_channel(index)?;
        let channel = slot.get_or_init(|| Box::new(channel));
        self.queues.store(index + 1, Release);
        // A launch serves only the queues that it was told of.
        self.retire();
        Ok(channel)
    }

    fn new_channel(&self, index: usize) -> Result<Channel> {
        let (heap, device, capacity) = (&self.heap, self.device(), self.config.capacity);
        let spans = if self.config.trace == 0 { 0 } else { self.config.trace.next_power_of_two() };
        // SAFETY: each type is made of atomic words, each link is to permanent memory of the stated
        // length, and no launch reads this queue's entry yet.
        unsafe {
            let slots = Permanent::<[Slot]>::zeroed(heap, device, capacity)?;
            let spans = Permanent::<[Span]>::zeroed(heap, device, spans)?;
            let status = Permanent::<[Status]>::zeroed(heap, device, 1)?.first();
            let entry = QueueEntry {
                ring: Ring::new(Link::new(slots.address()), capacity as u32),
                status: Link::new(status.address()),
                trace: Trace { spans: Link::new(spans.address()), len: spans.len() as u64 },
            };
            self.write_to_device(
                self.context
                    + (offset_of!(Context, queues) + index * size_of::<QueueEntry>()) as u64,
                &entry,
            )?;
            Ok(Channel {
                index,
                ring: entry.ring,
                status,
                head: Default::default(),
                overhead: Tally::new(capacity),
                replies: Replies::new(Permanent::zeroed(heap, device, MAX_REPLIES)?),
                trace: TraceLog::new(spans),
                #[cfg(feature = "cuda")]
                gates: Default::default(),
                forgiven: Mutex::default(),
                forgiven_until: 0.into(),
                taken: AtomicBool::new(true),
            })
        }
    }

    /// Enqueues launch `number`. If it cannot, the bus is dead.
    pub fn enqueue(&self, number: u64, goal: Option<Goal>) -> Result<()> {
        let Goal { queue, position } = goal.unwrap_or_default();
        // SAFETY: the context is permanent and was made for the loaded table, and the rings get
        // their packets only from `Producer`, which keeps each command's buffers for it.
        let launched = self.alive().and_then(|()| unsafe {
            let queues = self.queues.load(Acquire) as u64;
            self.device.launch(Launch {
                context: Link::new(self.context),
                queues,
                renews: (self.signals.ended.load() + 1 < number).into(),
                goal_queue: queue as u64,
                goal: position,
            })
        });
        launched.map_err(|error| self.death.get_or_init(|| error).clone())
    }

    /// Fails if no more commands will run.
    #[inline]
    pub fn alive(&self) -> Result<()> {
        self.death.get().map_or(Ok(()), |error| Err(error.clone()))
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A kernel that never ended may still use its memory and its module, so both are leaked.
        if self.stopped.load(Acquire) {
            self.device.stop();
            // SAFETY: no kernel is running, no buffer is left, and nothing is used after this.
            unsafe {
                self.heap.free_all(&**self.device);
                ManuallyDrop::drop(&mut self.device);
            }
        }
    }
}
