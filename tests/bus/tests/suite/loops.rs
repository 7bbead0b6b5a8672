//! Plain loops, which a GPU runs in batches of several turns.

use sentinel_host::Cause;
use sentinel_suite::*;

use crate::rig::{Result, Rig, failure, ramp};

cases![
    every_number_of_turns_gives_the_plain_result,
    a_short_input_stops_each_lane_where_it_ends,
    thread_commands_with_empty_buffers_keep_their_places,
];

fn bytes(len: usize) -> Vec<u8> {
    (0..len).map(|i| (i * 7 % 251) as u8).collect()
}

fn every_number_of_turns_gives_the_plain_result(rig: &Rig) -> Result {
    let mut bus = rig.open_table::<Loops>((), |config| (config.blocks, config.lanes) = (2, 64))?;
    for (scope, turns) in Scope::ALL.into_iter().flat_map(|s| (0..18).map(move |t| (s, t))) {
        // Half of the lanes have one turn more.
        let lanes = scope.lanes(bus.config()) as usize;
        let len = turns * lanes + lanes / 2;
        let (words, bytes) = (ramp(len), bytes(len));
        let (x, pinned) = (bus.upload(&words)?, bus.pinned(&bytes)?);
        let (mut y, mut pairs) = (bus.upload(&vec![9; len])?, bus.upload(&vec![[1, 2]; len])?);
        on!(scope, bus.submit(Weave(x.read(), pinned.read(), y.write())))?;
        on!(scope, bus.submit(Accumulate(x.read(), pairs.write())))?;

        let expected = (0..len).map(|i| woven(9, words[i], bytes[i], i));
        assert!(y.to_vec()?.into_iter().eq(expected), "{scope:?}, {len} elements");
        for (i, pair) in pairs.to_vec()?.into_iter().enumerate() {
            let sum = words.iter().skip(i % lanes).step_by(lanes).sum::<u32>();
            let before = sum + 3 * (i / lanes) as u32;
            assert_eq!(pair, [before + 1, before + 3], "{scope:?}, {i} of {len}");
        }
    }
    Ok(())
}

fn a_short_input_stops_each_lane_where_it_ends(rig: &Rig) -> Result {
    let mut bus = rig.open_table::<Loops>((), |config| config.lanes = 32)?;
    let (len, bytes) = (640, bytes(640));
    let all = bus.upload(&bytes)?;
    for short in [1, 40, 100, 250, 256, 257, 639] {
        let (x, mut y) = (bus.upload(&ramp(short))?, bus.upload(&vec![9; len])?);
        let ticket = bus.submit(Weave::<Block>::new(x.read(), all.read(), y.write()))?;
        assert_eq!(failure(bus.wait(ticket, patience())).cause, Cause::Panicked);
        bus.acknowledge(patience())?;
        let expected = |i| if i < short { woven(9, i as u32, bytes[i], i) } else { 9 };
        assert!(y.to_vec()?.into_iter().eq((0..len).map(expected)), "an input of {short}");
    }
    Ok(())
}

/// The dispatcher runs those in another way than the commands around them.
fn thread_commands_with_empty_buffers_keep_their_places(rig: &Rig) -> Result {
    let mut bus = rig.open_table::<Loops>((), |_| {})?;
    let (x, mut pairs) = (bus.upload(&[5])?, bus.upload(&[[0, 0]])?);
    let (mut random, mut expected) = (fastrand::Rng::with_seed(1), [0u32; 2]);
    for _ in 0..2000 {
        let (inputs, outputs) = (random.usize(..2), random.usize(..4).min(1));
        let (x, pairs) = (x.slice(..inputs).read(), pairs.slice_mut(..outputs).write());
        bus.submit(Accumulate::<Thread>::new(x, pairs))?;
        if outputs == 1 {
            expected[0] += 5 * inputs as u32;
            expected[1] += expected[0];
        }
    }
    assert_eq!(pairs.to_vec()?, [expected]);
    bus.finish(patience())?;
    assert_eq!(bus.stats().processed, 2000);
    Ok(())
}
