use sentinel_host::{Queue, Result, Table, Ticket};
use sentinel_kernel::{Command, Serves};
use sentinel_pixels::{Assemble, Correct, Fragments, PixelType, Process, Transform};

use super::Maps;
use crate::{Error, Shape};

/// What names command `C` in a table.
pub(crate) type Key<C> = <C as Command<'static>>::Key;

type Submit<T> = dyn FnMut(&mut Queue<T>, Fragments<'_>) -> Result<Ticket> + Send;
type Output = dyn Fn(Shape) -> Result<PixelType, Error> + Send;

/// What the GPU does with fragments, by a handler of table `T`.
pub struct Stage<T: Table> {
    pub(super) submit: Box<Submit<T>>,
    /// The type of pixel that it makes of such images, or why it cannot take them.
    pub(super) output: Box<Output>,
}

impl<T: Table> Stage<T> {
    /// A stage of your own, for `u16` pixels. `submit` puts the fragments in a command, whose
    /// handler calls [`Fragments::place`], and sends it to the queue.
    pub fn new(
        submit: impl FnMut(&mut Queue<T>, Fragments<'_>) -> Result<Ticket> + Send + 'static,
    ) -> Self {
        Self::converting(PixelType::U16, PixelType::U16, submit)
    }

    /// The same for a handler that calls [`Fragments::convert`] with these types.
    pub fn converting(
        from: PixelType,
        to: PixelType,
        submit: impl FnMut(&mut Queue<T>, Fragments<'_>) -> Result<Ticket> + Send + 'static,
    ) -> Self {
        let output = move |shape: Shape| match shape.pixel == from {
            true => Ok(to),
            false => Err(Error::Setting(format!("the stage takes pixels of {from}, not {shape}"))),
        };
        Self { submit: Box::new(submit), output: Box::new(output) }
    }

    /// Places the pixels unchanged.
    pub fn assemble() -> Self
    where
        T: Serves<Key<Assemble<'static>>>,
    {
        let stage = Self::new(|queue, Fragments { packets, span, image }| {
            queue.submit(Assemble { packets, span, image })
        });
        Self { output: Box::new(|shape| Ok(shape.pixel)), ..stage }
    }

    /// Places the pixels, transformed. They keep their type.
    pub fn process(transform: Transform) -> Self
    where
        T: Serves<Key<Process<'static>>>,
    {
        let stage = Self::new(move |queue, Fragments { packets, span, image }| {
            queue.submit(Process { transform, packets, span, image })
        });
        Self { output: Box::new(|shape| Ok(shape.pixel)), ..stage }
    }

    /// Places the pixels as `f32`, corrected by `maps` and then transformed.
    pub fn correct(bus: &Queue<T>, maps: &Maps, transform: Transform) -> Result<Self>
    where
        T: Serves<Key<Correct<'static>>>,
    {
        let (calibration, size) = (bus.upload(maps.values())?, maps.size());
        let pixels = (size.width * size.height) as u32;
        let stage = Self::new(move |queue, Fragments { packets, span, image }| {
            let calibration = calibration.read();
            queue.submit(Correct { calibration, pixels, transform, packets, span, image })
        });
        Ok(Self {
            output: Box::new(move |shape| size.check(shape).map(|()| PixelType::F32)),
            ..stage
        })
    }
}
