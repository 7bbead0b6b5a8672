//! Completions and replies as futures.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use futures_executor::block_on;
use sentinel_host::{Bus, Error, Nop};
use sentinel_suite::*;

use crate::failures::fail;
use crate::rig::{Result, Rig, eventually};

cases![
    an_executor_gets_replies_and_failures,
    only_the_latest_waker_is_woken,
    cancelling_drops_the_waker_and_not_the_command,
    many_tasks_wait_on_several_queues,
];

/// Counts how often it is woken.
#[derive(Default)]
pub struct Alarm(AtomicUsize);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Alarm {
    pub fn poll<F: Future + Unpin>(self: &Arc<Self>, future: &mut F) -> Poll<F::Output> {
        Pin::new(future).poll(&mut Context::from_waker(&Waker::from(Arc::clone(self))))
    }

    /// An alarm for a future that must not be ready.
    pub fn set<F: Future + Unpin>(future: &mut F) -> Arc<Self> {
        let alarm = Arc::<Self>::default();
        assert!(alarm.poll(future).is_pending());
        alarm
    }

    pub fn has_rung(&self) -> bool {
        self.0.load(Relaxed) > 0
    }
}

/// Awaits commands that are too slow for a future's first spin.
pub fn await_replies(bus: &mut Bus<Tests>) -> Result {
    let buffer = bus.pinned(&[1; 20_000])?;
    block_on(async {
        for _ in 0..10 {
            assert_eq!(bus.call(Digest::<Thread>::new(buffer.read()))?.await?, 20_000);
        }
        Ok(())
    })
}

fn an_executor_gets_replies_and_failures(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    await_replies(&mut bus)?;
    let (good, bad) = (bus.submit(Nop)?, fail(&mut bus)?);
    assert_error!(block_on(bus.call(Echo(1u8))?), Error::Failed(_));
    assert_error!(block_on(bus.completion(bad)?), Error::Failed(_));
    Ok(block_on(bus.completion(good)?)?)
}

fn only_the_latest_waker_is_woken(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let mut latch = Latch::new(&bus)?;
    latch.hold(&mut bus)?;
    let mut reply = bus.call(Echo(7u8))?;
    let (first, second) = (Alarm::set(&mut reply), Alarm::set(&mut reply));
    latch.open();
    eventually(|| second.has_rung());
    assert!(matches!(second.poll(&mut reply), Poll::Ready(Ok(7))));
    assert!(!first.has_rung());
    Ok(())
}

fn cancelling_drops_the_waker_and_not_the_command(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.pinned(&[0])?);
    latch.hold(&mut bus)?;
    let ticket = bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
    let (mut cancelled, mut kept) = (bus.completion(ticket)?, bus.completion(ticket)?);
    let mut reply = bus.call(Echo(1u8))?;
    let gone = [Alarm::set(&mut cancelled), Alarm::set(&mut reply)];
    let alarm = Alarm::set(&mut kept);
    drop((cancelled, reply));
    assert!(gone.iter().all(|alarm| Arc::strong_count(alarm) == 1));
    let next = bus.call(Echo(2u8))?;
    latch.open();
    eventually(|| alarm.has_rung());
    assert_eq!((block_on(next)?, buffer.as_slice()?), (2, &[1][..]));
    Ok(())
}

fn many_tasks_wait_on_several_queues(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut other, mut latch) = (bus.queue()?, Latch::new(&bus)?);
    other.after(latch.hold(&mut bus)?)?;
    let mut tasks = Vec::new();
    for n in 0..500u64 {
        let mut reply = [&mut *bus, &mut other][n as usize % 2].call(Echo(n))?;
        tasks.push((Alarm::set(&mut reply), reply));
    }
    latch.open();
    for (n, (alarm, reply)) in (0..).zip(tasks) {
        eventually(|| alarm.has_rung());
        assert_eq!(block_on(reply)?, n);
    }
    Ok(())
}
