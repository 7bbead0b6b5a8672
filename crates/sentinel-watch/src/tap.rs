//! Keeping a copy of the newest image, at a cost that no client can raise.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sentinel_host::{Bus, Memory, Queue, Result};
use sentinel_pixels::CopyImage;
use sentinel_stream::slots::SlotPool;
use sentinel_stream::{PixelOps, Recorded, Shape};

use crate::board::{Board, Snapshot};

/// Copies take no more than this on average, which is a hundredth of what one SM can move.
const BYTES_PER_SECOND: f64 = 200e6;
/// No image waits longer, and no caller need.
const MAX_PATIENCE: Duration = Duration::from_millis(20);
/// With fewer slots than this, none can be spared to wait.
const SLOTS_TO_WAIT: usize = 16;

/// Passes images through, and has the GPU copy some of them.
///
/// An image that comes too soon after a copy waits for the next image. If none follows, it was the
/// last of its burst and is copied too, so that a stream at rest shows its very last image.
pub struct Tap<T> {
    copier: Option<Copier>,
    waiting: Option<T>,
}

struct Copier {
    queue: Queue<PixelOps>,
    /// One copy is on the board, the server may be reading an older one, and the third is free.
    copies: SlotPool,
    shape: Shape,
    board: Arc<Board>,
    interval: Duration,
    due: Instant,
    may_wait: bool,
}

impl<T: Recorded> Tap<T> {
    /// One that copies nothing.
    pub(crate) fn closed() -> Self {
        Self { copier: None, waiting: None }
    }

    pub(crate) fn open(
        bus: &Bus<PixelOps>,
        shape: Shape,
        slots: usize,
        board: Arc<Board>,
    ) -> Result<Self> {
        let interval = Duration::from_secs_f64(shape.bytes() as f64 / BYTES_PER_SECOND);
        let copier = Copier {
            queue: bus.queue()?,
            copies: SlotPool::new(bus, Memory::Device, 3, shape.bytes())?,
            shape,
            board,
            interval: interval.max(Duration::from_millis(1)),
            due: Instant::now(),
            may_wait: slots >= SLOTS_TO_WAIT,
        };
        Ok(Self { copier: Some(copier), waiting: None })
    }

    /// How long to wait for the next image before calling [`rest`](Self::rest).
    pub fn patience(&self) -> Duration {
        self.waiting
            .as_ref()
            .and(self.copier.as_ref())
            .map_or(MAX_PATIENCE, |copier| copier.interval.min(MAX_PATIENCE))
    }

    /// Takes an image, and gives those that may go on.
    pub fn offer(&mut self, image: T) -> Result<impl Iterator<Item = T> + use<T>> {
        let (earlier, mut image) = (self.waiting.take(), Some(image));
        if let (Some(copier), Some(newest)) = (&mut self.copier, &image) {
            if Instant::now() >= copier.due {
                copier.copy(newest)?;
            } else if copier.may_wait {
                self.waiting = image.take();
            }
        }
        Ok(earlier.into_iter().chain(image))
    }

    /// Gives the image that waits, if any.
    pub fn rest(&mut self) -> Result<Option<T>> {
        if let (Some(copier), Some(image)) = (&mut self.copier, &self.waiting) {
            copier.copy(image)?;
        }
        Ok(self.waiting.take())
    }
}

impl Copier {
    /// It does not wait: whatever writes the image's slot next waits on the GPU.
    fn copy(&mut self, image: &impl Recorded) -> Result<()> {
        let time = Instant::now();
        self.due = time + self.interval;
        if let Some(mut slot) = self.copies.take(0) {
            self.queue.submit(CopyImage { from: image.slot().read(), to: slot.write() })?;
            let snapshot = Snapshot { record: image.record(), shape: self.shape, slot, time };
            *self.board.newest.lock().unwrap() = Some(snapshot.into());
        }
        Ok(())
    }
}
