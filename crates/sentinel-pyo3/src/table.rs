//! The module's table, with its type erased, since a Python class cannot be generic.
#![allow(unsafe_code)]

use std::mem;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use sentinel_host::{
    Buffer, Bus, Completion, Config, Failure, Memory, Monitor, Queue, Reply, Response, Result,
    Ticket,
};
use sentinel_kernel::internal::reflect::{Lister, Plain, Value};
use sentinel_kernel::{Command, Handler, Nop, Pod, Serves, Table};
use sentinel_pyi::Element;

use crate::streams;

static CHOSEN: OnceLock<AnyTable> = OnceLock::new();

/// A bus's first queue, and its monitor.
type Opened = (Box<dyn AnyQueue>, Monitor);

pub struct AnyTable {
    pub state: Element,
    pub open: fn(Config, &[u8]) -> Result<Opened>,
}

/// Makes `T` the table of this library.
pub fn choose<T: Table>() {
    CHOSEN.get_or_init(|| AnyTable { state: Plain::of::<T::State>().into(), open: open::<T> });
}

pub fn chosen() -> &'static AnyTable {
    CHOSEN.get().expect("the module chose one")
}

fn open<T: Table>(config: Config, state: &[u8]) -> Result<Opened> {
    let bus = Bus::<T>::open_with_state(config, bytemuck::pod_read_unaligned(state))?;
    let mut senders = Senders(Vec::new());
    senders.handler::<Nop, ()>();
    T::list(&mut senders);
    let monitor = bus.monitor();
    Ok((Box::new(Typed { end: End::Bus(bus), senders: Arc::new(senders) }), monitor))
}

/// What a command will give back.
pub enum Answer {
    Nothing,
    Reply(Box<dyn AnyReply>),
    Elements(Response<u8>),
}

impl Answer {
    /// Waits until it can be taken.
    #[inline]
    pub fn arrive(&self, timeout: Duration) -> Result<()> {
        match self {
            Self::Nothing => Ok(()),
            Self::Reply(reply) => reply.wait(timeout).map(drop),
            Self::Elements(response) => response.arrive(timeout),
        }
    }
}

pub trait AnyReply: Send + Sync {
    fn wait(&self, timeout: Duration) -> Result<Vec<u8>>;
}

impl<R: Pod> AnyReply for Reply<R> {
    fn wait(&self, timeout: Duration) -> Result<Vec<u8>> {
        Reply::wait(self, timeout).map(|reply| bytemuck::bytes_of(&reply).to_vec())
    }
}

type Sender<T> = unsafe fn(&mut Queue<T>, &[Value<'static>]) -> Result<(Ticket, Answer)>;

/// Each handler's, by its opcode.
struct Senders<T: Table>(Vec<Option<Sender<T>>>);

impl<T: Table> Lister<T> for Senders<T> {
    fn handler<H, R>(&mut self)
    where
        H: Command<'static> + Handler<R>,
        R: Pod,
        T: Serves<H::Key>,
    {
        let opcode = T::OPCODE as usize;
        self.0.resize(self.0.len().max(opcode + 1), None);
        self.0[opcode] = Some(send::<T, H, R>);
    }
}

/// # Safety
///
/// As for [`AnyQueue::send`].
unsafe fn send<T, H, R>(queue: &mut Queue<T>, values: &[Value<'static>]) -> Result<(Ticket, Answer)>
where
    H: Command<'static> + Handler<R>,
    R: Pod,
    T: Serves<H::Key>,
{
    // SAFETY: promised by the caller.
    let command = unsafe { H::from_values(values) };
    if H::RESULTS > 0 {
        let response = queue.try_request_bytes(command)?;
        Ok((response.ticket(), Answer::Elements(response)))
    } else if size_of::<R>() > 0 {
        let reply = queue.try_call(command)?;
        Ok((reply.ticket(), Answer::Reply(Box::new(reply))))
    } else {
        Ok((queue.try_submit(command)?, Answer::Nothing))
    }
}

/// The methods of [`Queue`], and those of [`Bus`], which panic on another queue.
pub trait AnyQueue: Send {
    /// Sends a command, or gives `Error::Full` at once.
    ///
    /// # Safety
    ///
    /// The values must fit the handler's fields, and each handle must allow what its field does
    /// until the command has finished.
    unsafe fn send(&mut self, opcode: u32, values: &[Value<'_>]) -> Result<(Ticket, Answer)>;
    /// The ticket must be this queue's.
    fn completion(&self, ticket: Ticket) -> Completion;
    fn last(&self) -> Completion;
    fn zeroed(&self, memory: Memory, bytes: usize) -> Result<Buffer<u8>>;
    fn upload(&self, memory: Memory, bytes: &[u8]) -> Result<Buffer<u8>>;
    fn after(&mut self, ticket: Ticket) -> Result<()>;
    fn after_stream(&mut self, stream: usize) -> Result<()>;
    fn acknowledge(&mut self, timeout: Duration) -> Result<Option<Failure>>;
    fn queue(&mut self) -> Result<Box<dyn AnyQueue>>;
    fn set_state(&mut self, state: &[u8]) -> Result<()>;
    /// Drops it, with no more waiting for its commands.
    fn abandon(self: Box<Self>);
}

enum End<T: Table> {
    Bus(Bus<T>),
    Queue(Queue<T>),
}

impl<T: Table> End<T> {
    fn get(&self) -> &Queue<T> {
        match self {
            Self::Bus(bus) => bus,
            Self::Queue(queue) => queue,
        }
    }

    fn get_mut(&mut self) -> &mut Queue<T> {
        match self {
            Self::Bus(bus) => bus,
            Self::Queue(queue) => queue,
        }
    }

    fn bus(&mut self) -> &mut Bus<T> {
        let Self::Bus(bus) = self else { unreachable!("only the class `Bus` has the method") };
        bus
    }
}

struct Typed<T: Table> {
    end: End<T>,
    senders: Arc<Senders<T>>,
}

impl<T: Table> AnyQueue for Typed<T> {
    unsafe fn send(&mut self, opcode: u32, values: &[Value<'_>]) -> Result<(Ticket, Answer)> {
        let (send, queue) = (self.senders.0[opcode as usize], self.end.get_mut());
        // SAFETY: promised by the caller. The command is gone on return, so its lifetime is moot.
        unsafe {
            let values = mem::transmute::<&[Value<'_>], &[Value<'static>]>(values);
            send.expect("the table has the opcode")(queue, values)
        }
    }

    fn completion(&self, ticket: Ticket) -> Completion {
        self.end.get().completion(ticket).expect("the ticket is its own")
    }

    fn last(&self) -> Completion {
        let queue = self.end.get();
        queue.expedite();
        self.completion(queue.last())
    }

    fn zeroed(&self, memory: Memory, bytes: usize) -> Result<Buffer<u8>> {
        self.end.get().zeroed(memory, bytes)
    }

    fn upload(&self, memory: Memory, bytes: &[u8]) -> Result<Buffer<u8>> {
        match memory {
            Memory::Device => self.end.get().upload(bytes),
            Memory::Pinned => self.end.get().pinned(bytes).map(Into::into),
        }
    }

    fn after(&mut self, ticket: Ticket) -> Result<()> {
        self.end.get_mut().after(ticket)
    }

    fn after_stream(&mut self, stream: usize) -> Result<()> {
        streams::follow(self.end.get_mut(), stream)
    }

    fn acknowledge(&mut self, timeout: Duration) -> Result<Option<Failure>> {
        match &mut self.end {
            End::Bus(bus) => bus.acknowledge(timeout),
            End::Queue(queue) => queue.acknowledge(timeout),
        }
    }

    fn queue(&mut self) -> Result<Box<dyn AnyQueue>> {
        let end = End::Queue(self.end.bus().queue()?);
        Ok(Box::new(Self { end, senders: Arc::clone(&self.senders) }))
    }

    fn set_state(&mut self, state: &[u8]) -> Result<()> {
        self.end.bus().set_state(bytemuck::pod_read_unaligned(state))
    }

    fn abandon(self: Box<Self>) {
        if let End::Bus(bus) = self.end {
            // The caller has already waited, and reported.
            let _ = bus.shutdown(Duration::ZERO);
        }
    }
}
