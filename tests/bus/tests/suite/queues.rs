//! Several producers.

use std::sync::mpsc;
use std::thread;

use sentinel_host::{Error, MAX_QUEUES, Memory, Nop, Queue};
use sentinel_suite::*;

use crate::rig::{BRIEFLY, Result, Rig, after_steps, eventually, failure};

cases![
    threads_flood_their_own_queues,
    every_queue_can_run_grid_commands_at_once,
    a_queue_waits_for_another_on_the_device,
    a_buffer_passes_between_threads,
    a_write_waits_for_readers_on_other_queues,
    threads_share_a_buffer_by_chunks,
    a_busy_queue_does_not_starve_the_others,
    slow_commands_on_another_block_do_not_starve_a_grid,
    queues_are_limited_and_used_again,
    a_new_queue_waits_for_the_place_of_a_dropped_one,
    the_bus_acknowledges_for_dropped_queues,
    a_queue_keeps_its_bus_open,
];

/// Runs `work` on several threads, each with a queue.
fn on_threads(queues: Vec<Queue<Tests>>, work: impl Fn(Queue<Tests>) -> Result + Sync) -> Result {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> =
            queues.into_iter().map(|queue| scope.spawn(move || work(queue))).collect();
        threads.into_iter().try_for_each(|t| t.join().unwrap())
    })
}

fn queues(bus: &sentinel_host::Bus<Tests>, count: usize) -> Result<Vec<Queue<Tests>>> {
    (0..count).map(|_| Ok(bus.queue()?)).collect()
}

fn threads_flood_their_own_queues(rig: &Rig) -> Result {
    for blocks in [1, 3] {
        let bus = rig.open_with(|config| config.blocks = blocks)?;
        let commands = rig.scale(5000, 200_000);
        on_threads(queues(&bus, 8)?, |mut queue| {
            let mut counters = Counters::new(&queue, 100)?;
            counters.chain(&mut queue, commands)?;
            counters.waves(&mut queue, commands)?;
            counters.check()
        })?;
        assert_eq!(bus.stats().processed, 16 * commands);
    }
    Ok(())
}

fn every_queue_can_run_grid_commands_at_once(rig: &Rig) -> Result {
    let (bus, steps) = (rig.open_wide()?, rig.scale(50, 3000));
    on_threads(queues(&bus, 4)?, |mut queue| {
        let mut buffer = queue.zeroed(Memory::Device, 1000)?;
        for salt in 0..steps {
            let scope = [Scope::Grid, Scope::Grid, Scope::Block][salt as usize % 3];
            on!(scope, queue.submit(Step(buffer.write(), salt)))?;
        }
        assert_eq!(buffer.to_vec()?, [after_steps(0..steps); 1000]);
        Ok(())
    })
}

fn a_queue_waits_for_another_on_the_device(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    let (mut waiting, mut free) = (bus.queue()?, bus.queue()?);
    let mut latch = Latch::new(&bus)?;
    let held = latch.hold(&mut bus)?;
    waiting.after(held)?;
    let behind = waiting.submit(Nop)?;
    free.after(free.last())?;
    assert_error!(free.wait(behind, 4 * BRIEFLY), Error::Timeout(_));
    latch.open();
    let behind = bus.completion(behind)?;
    eventually(|| behind.is_done());
    Ok(())
}

fn a_buffer_passes_between_threads(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    let (mut other, rounds) = (bus.queue()?, rig.scale(100, 3000));
    let ((there, inbox), (back, returned)) = (mpsc::channel(), mpsc::channel());
    back.send(bus.zeroed::<u32>(Memory::Device, 300)?)?;
    let helper = thread::spawn(move || -> Result {
        for (round, mut buffer) in (0..).zip(inbox) {
            let to = sentinel_host::Buffer::write(&mut buffer);
            other.submit(Step::<Warp>::new(to, 2 * round + 1))?;
            back.send(buffer)?;
        }
        Ok(())
    });
    for round in 0..rounds {
        let mut buffer = returned.recv()?;
        bus.submit(Step::<Block>::new(buffer.write(), 2 * round))?;
        there.send(buffer)?;
    }
    assert_eq!(returned.recv()?.to_vec()?, [after_steps(0..2 * rounds); 300]);
    drop(there);
    helper.join().unwrap()
}

fn a_write_waits_for_readers_on_other_queues(rig: &Rig) -> Result {
    let mut bus = rig.open_wide()?;
    let (mut slow, mut quick) = (bus.queue()?, bus.queue()?);
    let (mut latch, mut buffer) = (Latch::new(&bus)?, bus.upload(&[5])?);
    latch.hold(&mut slow)?;
    let late = slow.call(Digest::<Thread>::new(buffer.read()))?;
    let early = quick.call(Digest::<Thread>::new(buffer.read()))?;
    let write = bus.submit(Step::<Thread>::new(buffer.write(), 1))?;
    assert_error!(bus.wait(write, 4 * BRIEFLY), Error::Timeout(_));
    latch.open();
    assert_eq!((early.wait(patience())?, late.wait(patience())?), (5, 5));
    assert_eq!(buffer.to_vec()?, [stepped(5, 1)]);
    Ok(())
}

fn threads_share_a_buffer_by_chunks(rig: &Rig) -> Result {
    let (bus, steps) = (rig.open_wide()?, rig.scale(200, 5000));
    let mut buffer = bus.zeroed::<u32>(Memory::Device, 40)?;
    let chunks = std::sync::Mutex::new(buffer.chunks_mut(10).collect::<Vec<_>>());
    on_threads(queues(&bus, 4)?, |mut queue| {
        let mut chunk = chunks.lock().unwrap().pop().expect("one each");
        for salt in 0..steps {
            queue.submit(Step::<Thread>::new(chunk.reborrow().write(), salt))?;
        }
        Ok(())
    })?;
    assert_eq!(buffer.to_vec()?, [after_steps(0..steps); 40]);
    Ok(())
}

fn a_busy_queue_does_not_starve_the_others(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let mut counters = Counters::new(&bus, 1)?;
    counters.chain(&mut bus, 4000)?;
    let mut other = bus.queue()?;
    let latecomer = thread::spawn(move || {
        (0..20u8).try_for_each(|n| other.call(Echo(n))?.wait(patience()).map(drop))
    });
    while !latecomer.is_finished() {
        counters.chain(&mut bus, 1000)?;
    }
    latecomer.join().unwrap()?;
    counters.check()
}

fn slow_commands_on_another_block_do_not_starve_a_grid(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (2, 32))?;
    let (mut slow, mut buffer) = (bus.queue()?, bus.zeroed(Memory::Device, 4)?);
    let mut latch = Latch::new(&slow)?;
    latch.hold(&mut slow)?;
    eventually(|| latch.is_reached());
    let grid = bus.submit(Step::<sentinel_kernel::width::Grid>::new(buffer.write(), 0))?;
    // There is always another command waiting, and each outlasts its launch.
    for _ in 0..500 {
        let mut next = Latch::new(&slow)?;
        next.hold(&mut slow)?;
        thread::sleep(std::time::Duration::from_millis(10));
        std::mem::replace(&mut latch, next).open();
        if bus.is_done(grid)? {
            break;
        }
    }
    let ran = bus.is_done(grid)?;
    latch.open();
    assert!(ran);
    Ok(())
}

fn queues_are_limited_and_used_again(rig: &Rig) -> Result {
    let bus = rig.open_with(|config| (config.capacity, config.blocks) = (16, 2))?;
    let mut queues = queues(&bus, MAX_QUEUES - 1)?;
    assert_error!(bus.queue(), Error::TooManyQueues, "drop one");
    let mut buffer = bus.upload(&[0])?;
    for salt in 0..100 {
        let mut queue = queues.remove(0);
        queue.submit(Step::<Thread>::new(buffer.write(), salt))?;
        queue.finish(patience())?;
        drop(queue);
        queues.push(bus.queue()?);
    }
    assert_eq!(buffer.to_vec()?, [after_steps(0..100)]);
    Ok(())
}

fn a_queue_keeps_its_bus_open(rig: &Rig) -> Result {
    let bus = rig.open()?;
    let (mut queue, monitor) = (bus.queue()?, bus.monitor());
    bus.shutdown(patience())?;
    assert_eq!(queue.call(Echo(3u8))?.wait(patience())?, 3);
    drop(queue);
    assert_error!(monitor.check(), Error::Closed);
    assert!(!monitor.is_running());
    Ok(())
}

fn a_new_queue_waits_for_the_place_of_a_dropped_one(rig: &Rig) -> Result {
    let bus = rig.open_with(|config| config.capacity = 16)?;
    let (mut queues, mut latch) = (queues(&bus, MAX_QUEUES - 1)?, Latch::new(&bus)?);
    let held = latch.hold(&mut queues.remove(0))?;
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(BRIEFLY);
            latch.open();
        });
        bus.queue()
    })?;
    assert!(bus.is_done(held)?);
    Ok(())
}

fn the_bus_acknowledges_for_dropped_queues(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| config.capacity = 16)?;
    let (mut live, plot) = (bus.queue()?, Mistake::Fail.by(0..1, false));
    let fail = |queue: &mut Queue<Tests>| -> Result<_> {
        let mut buffer = queue.upload(&[7])?;
        queue.submit(Misbehave::<Thread>::new(buffer.write(), plot))?;
        Ok(buffer)
    };
    let still_failed = fail(&mut live)?;
    for _ in 0..2 {
        let left = (2..MAX_QUEUES).map(|_| fail(&mut bus.queue()?)).collect::<Result<Vec<_>>>()?;
        assert_eq!(failure(bus.queue().map(drop)).message, "asked to fail");
        assert_eq!(failure(left[0].to_vec()).count, 1);
        assert!(bus.acknowledge(patience())?.is_some());
        assert_eq!(left[0].to_vec()?, [7]);
        assert_eq!(failure(still_failed.to_vec()).queue, live.index());
    }
    Ok(())
}
