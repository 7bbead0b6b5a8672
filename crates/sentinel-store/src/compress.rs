//! The threads between a store's caller and its writer. One has the GPU shuffle each image's bits
//! into pinned memory, and the others take turns to compress them. With no GPU, those shuffle too:
//! the CPU backend checks each access to scratch memory for races, and is ten times as slow.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use sentinel_host::{Backend, Buffer, Bus, Pinned, Queue, Table};
use sentinel_kernel::{Command, Serves};
use sentinel_pixels::{Pixels, ShuffleBits};
use sentinel_stream::{Recorded, Shape};

use crate::Error;
use crate::hdf5::Chunks;

/// The images on their way take about this much pinned memory, and at most as much again compressed.
const STAGING_BYTES: usize = 64 << 20;

/// What names the shuffle in a table.
pub type Shuffle = <ShuffleBits<'static> as Command<'static>>::Key;

/// The memory of one image on its way, which goes round.
pub struct Staging {
    planes: Buffer<Pixels, Pinned>,
    pub chunks: Chunks,
}

/// An image, its chunks, and whether they could be made.
pub type Job<T> = (T, Staging, sentinel_host::Result<()>);

/// The writer's end, which yields the images in the order that they were sent.
pub struct Compressor<T> {
    done: Vec<Receiver<Job<T>>>,
    turn: usize,
    free: Sender<Staging>,
}

impl<T: Recorded> Compressor<T> {
    /// The threads end once `images` has.
    pub fn start<Ops: Serves<Shuffle>>(
        bus: &Bus<Ops>,
        shape: Shape,
        threads: usize,
        images: Receiver<T>,
    ) -> Result<Self, Error> {
        let bytes = shape.bytes().next_multiple_of(ShuffleBits::BLOCK_BYTES);
        let count = (STAGING_BYTES / bytes).clamp(3, 256);
        let len = bytes / size_of::<Pixels>();
        let (free, unused) = mpsc::channel();
        for planes in bus.pinned_zeroed(len * count)?.into_chunks(len)? {
            drop(free.send(Staging { planes, chunks: Chunks::default() }));
        }
        let has_gpu = bus.config().backend != Backend::Cpu;
        let (mut workers, mut done) = (Vec::new(), Vec::new());
        for _ in 0..threads.min(count) {
            let ((send, jobs), (pass_on, passed)) = (mpsc::channel(), mpsc::channel());
            spawn("compress", move || compress(shape, has_gpu, jobs, pass_on))?;
            workers.push(send);
            done.push(passed);
        }
        let queues = (0..if has_gpu { bus.config().blocks.min(2) } else { 0 }).map(|_| bus.queue());
        let queues = queues.collect::<Result<_, _>>()?;
        spawn("shuffle", move || shuffle(shape, queues, images.iter().zip(unused), workers))?;
        Ok(Self { done, turn: 0, free })
    }

    pub fn next(&mut self, timeout: Duration) -> Result<Job<T>, RecvTimeoutError> {
        let job = self.done[self.turn].recv_timeout(timeout)?;
        self.turn = (self.turn + 1) % self.done.len();
        Ok(job)
    }

    pub fn reuse(&self, staging: Staging) {
        drop(self.free.send(staging));
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop)
}

fn shuffle<T: Recorded, Ops: Table + Serves<Shuffle>>(
    shape: Shape,
    mut queues: Vec<Queue<Ops>>,
    images: impl Iterator<Item = (T, Staging)>,
    workers: Vec<Sender<Job<T>>>,
) {
    let (pixel_bytes, blocks) = (shape.pixel.bytes() as u32, queues.len().max(1));
    for (turn, (image, mut staging)) in images.enumerate() {
        let submitted = queues.get_mut(turn % blocks).map_or(Ok(()), |queue| {
            let (image, planes) = (image.slot().read(), staging.planes.write());
            queue.submit(ShuffleBits { image, planes, pixel_bytes }).map(drop)
        });
        drop(workers[turn % workers.len()].send((image, staging, submitted)));
    }
}

fn compress<T: Recorded>(
    shape: Shape,
    has_gpu: bool,
    jobs: Receiver<Job<T>>,
    done: Sender<Job<T>>,
) {
    for (image, mut staging, submitted) in jobs {
        let Staging { planes, chunks } = &mut staging;
        let made = submitted.and_then(|()| {
            if !has_gpu {
                let pixel_bytes = shape.pixel.bytes() as u32;
                ShuffleBits::apply(&image.slot().to_vec()?, planes.as_mut_slice()?, pixel_bytes);
            }
            let planes = bytemuck::cast_slice(planes.as_slice()?);
            chunks.encode(shape, planes, &image.record().facts.missing);
            Ok(())
        });
        drop(done.send((image, staging, made)));
    }
}
