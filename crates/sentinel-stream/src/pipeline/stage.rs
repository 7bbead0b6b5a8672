use sentinel_host::{Queue, Result, Table, Ticket};
use sentinel_kernel::{Command, Serves};
use sentinel_pixels::{Assemble, Fragments, Process, Transform};

/// What names command `C` in a table.
pub(crate) type Key<C> = <C as Command<'static>>::Key;

type Submit<T> = dyn FnMut(&mut Queue<T>, Fragments<'_>) -> Result<Ticket> + Send;

/// What the GPU does with fragments, by a handler of table `T`.
pub struct Stage<T: Table>(pub(super) Box<Submit<T>>);

impl<T: Table> Stage<T> {
    /// A stage of your own. `submit` puts the fragments in a command, whose handler calls
    /// [`Fragments::place`], and sends it to the queue.
    pub fn new(
        submit: impl FnMut(&mut Queue<T>, Fragments<'_>) -> Result<Ticket> + Send + 'static,
    ) -> Self {
        Self(Box::new(submit))
    }

    /// Places the pixels unchanged.
    pub fn assemble() -> Self
    where
        T: Serves<Key<Assemble<'static>>>,
    {
        Self::new(|queue, Fragments { packets, span, image }| {
            queue.submit(Assemble { packets, span, image })
        })
    }

    /// Places the pixels, transformed.
    pub fn process(transform: Transform) -> Self
    where
        T: Serves<Key<Process<'static>>>,
    {
        Self::new(move |queue, Fragments { packets, span, image }| {
            queue.submit(Process { transform, packets, span, image })
        })
    }
}
