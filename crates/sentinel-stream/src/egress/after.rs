#[cfg(feature = "cuda")]
use sentinel_host::cust::{
    self,
    event::{Event, EventFlags, EventStatus},
};
use sentinel_host::{Completion, Fence};

/// The end of some GPU work that uses a slot without the bus knowing.
pub struct After(Work);

enum Work {
    Command(Completion),
    Fence(Fence, u64),
    #[cfg(feature = "cuda")]
    Event(Event),
}

impl After {
    /// The moment that `fence` reaches `value`. A fence says that commands have finished, not that
    /// they succeeded.
    pub fn fence(fence: &Fence, value: u64) -> Self {
        Self(Work::Fence(fence.clone(), value))
    }

    /// The end of the work that `stream` has now. Its context must be current.
    #[cfg(feature = "cuda")]
    pub fn stream(stream: &cust::stream::Stream) -> cust::error::CudaResult<Self> {
        let event = Event::new(EventFlags::DISABLE_TIMING)?;
        event.record(stream)?;
        Ok(Self(Work::Event(event)))
    }

    /// Nothing while the work goes on, and then whether it succeeded.
    pub(super) fn outcome(&self) -> Option<bool> {
        match &self.0 {
            Work::Command(command) => {
                command.is_done().then(|| command.wait(Default::default()).is_ok())
            }
            Work::Fence(fence, value) => (fence.value() >= *value).then_some(true),
            #[cfg(feature = "cuda")]
            Work::Event(event) => match event.query() {
                Ok(EventStatus::NotReady) => None,
                status => Some(status.is_ok()),
            },
        }
    }
}

/// The end of a bus command. Through `Queue::after_stream`, this also serves a raw CUDA stream.
impl From<Completion> for After {
    fn from(command: Completion) -> Self {
        Self(Work::Command(command))
    }
}
