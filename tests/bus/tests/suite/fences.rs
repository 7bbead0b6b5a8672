//! Named fences.

use std::thread;

use sentinel_host::{Error, FENCES, Nop};
use sentinel_suite::*;

use crate::rig::{BRIEFLY, Result, Rig, eventually};

cases![
    a_fence_rises_as_its_signals_are_reached,
    each_fence_counts_alone_and_belongs_to_one_queue,
    a_watcher_sees_a_fence_only_rise,
    a_fence_says_finished_and_not_succeeded,
];

fn a_fence_rises_as_its_signals_are_reached(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (fence, mut latch) = (bus.fence(7)?, Latch::new(&bus)?);
    fence.wait(0, BRIEFLY)?;
    assert_error!(fence.wait(1, BRIEFLY), Error::Timeout(_));
    assert_eq!((bus.signal(&fence)?, bus.signal(&fence)?), (1, 2));
    latch.hold(&mut bus)?;
    assert_eq!((bus.signal(&fence)?, bus.signal(&fence)?), (3, 4));
    fence.wait(2, patience())?;
    assert_error!(fence.wait(3, BRIEFLY), Error::Timeout(_));
    assert_eq!(fence.value(), 2);
    latch.open();
    eventually(|| fence.value() == 4);
    Ok(())
}

fn each_fence_counts_alone_and_belongs_to_one_queue(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    for id in 0..FENCES {
        let fence = bus.fence(id)?;
        (0..id % 3).try_for_each(|_| bus.signal(&fence).map(drop))?;
    }
    bus.finish(patience())?;
    for id in 0..FENCES {
        assert_eq!(bus.fence(id)?.value(), id as u64 % 3);
    }
    assert_error!(bus.fence(FENCES), Error::NoSuchFence(FENCES), "below 256");
    let mut other = bus.queue()?;
    assert_error!(other.fence(0), Error::NotOurs("fence"));
    assert_error!(other.signal(&bus.fence(0)?), Error::NotOurs("fence"));
    Ok(())
}

fn a_watcher_sees_a_fence_only_rise(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.capacity = 4)?;
    let (fence, monitor, signals) = (bus.fence(0)?, bus.monitor(), rig.scale(1000, 20_000));
    thread::scope(|scope| {
        scope.spawn(|| {
            let mut seen = 0;
            while seen < signals && fence.wait(seen + 1, patience()).is_ok() {
                let value = fence.value();
                assert!(seen < value && value <= monitor.stats().processed);
                seen = value;
            }
            assert_eq!(seen, signals);
        });
        for value in 1..=signals {
            bus.submit(Nop)?;
            assert_eq!(bus.signal(&fence)?, value);
        }
        Ok(())
    })
}

fn a_fence_says_finished_and_not_succeeded(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let fence = bus.fence(0)?;
    crate::failures::fail(&mut bus)?;
    fence.wait(bus.signal(&fence)?, patience())?;
    assert_error!(bus.finish(BRIEFLY), Error::Failed(_));
    Ok(())
}
