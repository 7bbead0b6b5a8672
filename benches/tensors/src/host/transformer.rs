//! One token of a small transformer, from its number to the next one's: 33 dependent steps.

use anyhow::{Result, ensure};
use sentinel_bench::{Graph, Ordinary, Run, TIMEOUT, round_trips};
use sentinel_host::{Buffer, Bus, Pinned, SliceMut};
use sentinel_kernel::bf16;
use sentinel_ops::{Argmax, Peak};

use super::argmax::PEAK_RUN;
use super::{agree, noise, open, record};
use crate::handlers::{
    ACTIVATED, Attend, CONTEXT, Embed, HEAD, LANES, Linear, NORMED, RESIDUAL, Transformer,
};

const LAYERS: usize = 6;
const WIDTH: usize = 384;
const HIDDEN: usize = 1024;
const VOCABULARY: usize = PEAK_RUN;
const TOKEN: usize = 17;
const TRIPS: usize = 300;
/// Where a cache has the last position.
const LAST: usize = (CONTEXT - 1) * 3 * WIDTH;

struct Layer {
    qkv: Buffer<bf16>,
    projection: Buffer<bf16>,
    up: Buffer<bf16>,
    down: Buffer<bf16>,
    cache: Buffer<f32>,
}

struct Model {
    embedding: Buffer<bf16>,
    layers: Vec<Layer>,
    x: Buffer<f32>,
    attended: Buffer<f32>,
    hidden: Buffer<f32>,
    logits: Buffer<f32>,
}

pub fn measure(run: &mut Run, kernels: &Ordinary) -> Result<()> {
    let mut bus = open(run, u32::MAX)?;
    let (mut model, answer) = (Model::new(&bus)?, bus.pinned(&[Peak::NONE])?);
    let (next, logits) = (model.step(&mut bus)?, model.logits.to_vec()?);
    let on_bus = round_trips(TRIPS, |_| model.step(&mut bus).map(drop))?;

    // The graph's model starts afresh, so that it cannot get by on what the bus has left.
    let model = Model::new(&bus)?;
    bus.park(TIMEOUT)?;
    let graph = model.capture(kernels, &answer)?;
    graph.run(&kernels.stream)?;
    agree("the logits", &logits, &model.logits.to_vec()?)?;
    ensure!(
        answer.as_slice()?[0].index == next.index,
        "the bus and the graph disagree on the token"
    );
    let in_graph = round_trips(TRIPS, |_| graph.run(&kernels.stream))?;
    record(run, "token", "p50_us", [on_bus.micros(0.5), in_graph.micros(0.5)]);
    Ok(())
}

fn linear<'a, const KIND: u8>(
    weights: &'a Buffer<bf16>,
    x: &'a Buffer<f32>,
    y: SliceMut<'a, f32>,
) -> Result<Linear<'a, KIND>> {
    Ok(Linear {
        weights: weights.slice(..).cast()?.read(),
        x: x.slice(..).cast()?.read(),
        y: y.rows(1),
    })
}

impl Model {
    fn new(bus: &Bus<Transformer>) -> Result<Self> {
        let vector = |len| bus.upload(&noise(len, 1.0).collect::<Vec<_>>());
        let matrix = |rows: usize, columns: usize| {
            let weights = noise(rows * columns, (3.0 / columns as f32).sqrt());
            bus.upload(&weights.map(bf16::from_f32).collect::<Vec<_>>())
        };
        let layer = |_| {
            Ok(Layer {
                qkv: matrix(3 * WIDTH, WIDTH)?,
                projection: matrix(WIDTH, WIDTH)?,
                up: matrix(HIDDEN, WIDTH)?,
                down: matrix(WIDTH, HIDDEN)?,
                cache: vector(CONTEXT * 3 * WIDTH)?,
            })
        };
        Ok(Self {
            embedding: matrix(VOCABULARY, WIDTH)?,
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            x: vector(WIDTH)?,
            attended: vector(WIDTH)?,
            hidden: vector(HIDDEN)?,
            logits: vector(VOCABULARY)?,
        })
    }

    fn step(&mut self, bus: &mut Bus<Transformer>) -> Result<Peak> {
        let Self { embedding, layers, x, attended, hidden, logits } = self;
        let row = embedding.slice(TOKEN * WIDTH..).slice(..WIDTH).read();
        bus.submit(Embed { row, x: x.write() })?;
        for Layer { qkv, projection, up, down, cache } in layers {
            bus.submit(linear::<NORMED>(qkv, x, cache.slice_mut(LAST..))?)?;
            bus.submit(Attend { cache: cache.slice(..).cast()?.read(), y: attended.rows(HEAD) })?;
            bus.submit(linear::<RESIDUAL>(projection, attended, x.slice_mut(..))?)?;
            bus.submit(linear::<ACTIVATED>(up, x, hidden.slice_mut(..))?)?;
            bus.submit(linear::<RESIDUAL>(down, hidden, x.slice_mut(..))?)?;
        }
        bus.submit(linear::<NORMED>(embedding, x, logits.slice_mut(..))?)?;
        Ok(bus.call(Argmax { x: logits.read() })?.wait(TIMEOUT)?)
    }

    fn capture(&self, kernels: &Ordinary, answer: &Buffer<Peak, Pinned>) -> Result<Graph> {
        let Self { embedding, layers, x, attended, hidden, logits } = self;
        let linear = |kernel, weights: &Buffer<bf16>, x: &Buffer<f32>, y: u64| -> Result<()> {
            let blocks = (weights.len() / x.len() / (LANES / 32)) as u32;
            launch!(kernels, kernel, blocks, weights.address(), x.address(), y, x.len() as u32);
            Ok(())
        };
        kernels.capture(|| {
            let (row, heads) = (embedding.slice(TOKEN * WIDTH..).address(), (WIDTH / HEAD) as u32);
            launch!(kernels, "embed", WIDTH.div_ceil(LANES) as u32, row, x.address(), WIDTH as u32);
            for Layer { qkv, projection, up, down, cache } in layers {
                linear("normed", qkv, x, cache.slice(LAST..).address())?;
                launch!(kernels, "attend", heads, cache.address(), attended.address(), heads);
                linear("narrow_residual", projection, attended, x.address())?;
                linear("activated", up, x, hidden.address())?;
                linear("wide_residual", down, hidden, x.address())?;
            }
            linear("normed", embedding, x, logits.address())?;
            launch!(kernels, "peaks", 1, logits.address(), answer.address(), VOCABULARY as u32);
            Ok(())
        })
    }
}
