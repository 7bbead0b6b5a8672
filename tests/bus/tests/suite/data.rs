//! Slices that travel with a command, and results that come back from it.

use sentinel_host::{Bus, Error, Response};
use sentinel_kernel::{MAX_DATA_BYTES, Out};
use sentinel_suite::*;

use crate::rig::{Result, Rig, failure, ramp};

cases![
    every_length_goes_there_and_back_in_every_scope,
    several_slices_of_odd_sizes_travel_beside_a_buffer,
    a_slice_may_change_as_soon_as_it_is_sent,
    a_backlog_laps_the_arenas_around_results_that_are_held,
    results_come_from_waves_and_through_futures,
    a_failed_commands_result_is_never_seen,
    too_much_data_is_refused_and_harms_nothing,
];

const MOST: usize = MAX_DATA_BYTES / 4;

fn reflect(
    bus: &mut Bus<Tests>,
    scope: Scope,
    from: &[u32],
    salt: u32,
    len: usize,
) -> sentinel_host::Result<Response<u32>> {
    on!(scope, bus.request(Reflect(from, salt, NOBODY, Out::new(len))))
}

#[track_caller]
fn check(response: Response<u32>, from: &[u32], salt: u32, len: usize) -> Result {
    let result = response.wait(patience())?;
    assert!(result.iter().copied().eq(reflected(from, salt, len)), "salt {salt}: {result:?}");
    Ok(())
}

fn every_length_goes_there_and_back_in_every_scope(rig: &Rig) -> Result {
    let words = ramp(MOST);
    for (blocks, lanes) in [(1, 256), (3, 32), (1, 640)] {
        let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (blocks, lanes))?;
        let lengths = [0, 1, 2, 3, 4, 16, 63, 64, 65, 511, 512, 513, 4096, MOST];
        for (salt, (scope, len)) in
            (0..).zip(Scope::ALL.iter().flat_map(|&s| lengths.map(|l| (s, l))))
        {
            // The last elements of a longer result are never written.
            for from in [&words[..len], &words[..len / 2]] {
                check(reflect(&mut bus, scope, from, salt, len)?, from, salt, len)?;
            }
        }
    }
    Ok(())
}

fn several_slices_of_odd_sizes_travel_beside_a_buffer(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let mut runs = bus.upload(&[0])?;
    let (text, wide, triples) = ([b'x'; 70], [u128::MAX / 3; 9], [[1, 2, 0x304]; 20]);
    for n in 0..10 {
        let (bytes, wide, triples) = (&text[..7 * n + 1], &wide[..n], &triples[n..]);
        let expected = [bytes, bytemuck_bytes(wide), bytemuck_bytes(triples)].concat();
        let joined = Out::new(expected.len());
        let response = bus.request(Join { bytes, wide, triples, runs: runs.write(), joined })?;
        assert_eq!(*response.wait(patience())?, expected);
        assert_eq!(runs.to_vec()?, [n as u32 + 1]);
    }
    Ok(())
}

fn bytemuck_bytes<T: sentinel_kernel::Pod>(elements: &[T]) -> &[u8] {
    sentinel_kernel::bytemuck::cast_slice(elements)
}

fn a_slice_may_change_as_soon_as_it_is_sent(rig: &Rig) -> Result {
    let mut bus = rig.open()?;
    let (mut latch, mut words) = (Latch::new(&bus)?, ramp(100));
    latch.hold(&mut bus)?;
    let response = reflect(&mut bus, Scope::Block, &words, 1, 100)?;
    words.fill(0);
    assert!(!response.is_done());
    latch.open();
    check(response, &ramp(100), 1, 100)
}

fn a_backlog_laps_the_arenas_around_results_that_are_held(rig: &Rig) -> Result {
    let mut bus = rig.open_with(|config| (config.capacity, config.lanes) = (256, 64))?;
    let (mut random, words) = (fastrand::Rng::with_seed(1), ramp(5000));
    let (mut pending, kept) = (Vec::new(), reflect(&mut bus, Scope::Warp, &words[..99], 7, 99)?);
    let kept = kept.wait(patience())?;
    for salt in 0..rig.scale(2000, 50_000) {
        let (scope, len) = (Scope::ALL[random.usize(..4)], random.usize(..300));
        let from = &words[random.usize(..4000)..][..len];
        match random.u8(..4) {
            0 => drop(on!(scope, bus.submit(Reflect(from, salt, NOBODY, Out::new(len))))?),
            1 => drop(reflect(&mut bus, scope, from, salt, len)?),
            _ => pending.push((reflect(&mut bus, scope, from, salt, len)?, from, salt)),
        }
        if pending.len() > random.usize(..8) {
            let (response, from, salt) = pending.swap_remove(random.usize(..pending.len()));
            check(response, from, salt, from.len())?;
        }
    }
    drop((pending, bus));
    assert!(kept.iter().copied().eq(reflected(&words[..99], 7, 99)));
    Ok(())
}

fn results_come_from_waves_and_through_futures(rig: &Rig) -> Result {
    let (mut bus, words) = (rig.open_wide()?, ramp(400));
    let (mut wave, mut responses) = (bus.wave(), Vec::new());
    for n in 0..400 {
        let scope = if n % 50 < 4 { Scope::ALL[n % 50] } else { Scope::Thread };
        let (from, to) = (&words[n / 2..n], Out::new(n / 2));
        responses.push(on!(scope, wave.request(Reflect(from, n as u32, NOBODY, to)))?);
    }
    responses.push(reflect(&mut bus, Scope::Block, &words[200..], 400, 200)?);
    for (n, response) in responses.into_iter().enumerate().rev() {
        let result = futures_executor::block_on(response)?;
        assert!(result.iter().copied().eq(reflected(&words[n / 2..n], n as u32, n / 2)), "{n}");
    }
    Ok(())
}

fn a_failed_commands_result_is_never_seen(rig: &Rig) -> Result {
    let words = ramp(1000);
    for blocks in [1, 2] {
        let mut bus = rig.open_with(|config| (config.blocks, config.lanes) = (blocks, 64))?;
        for scope in Scope::ALL {
            for (len, guilty) in [(40, 0), (40, 38), (40, 39), (1000, 998), (1000, 1)] {
                let from = &words[..len];
                let before = reflect(&mut bus, scope, from, 1, len)?;
                bus.finish(patience())?;
                let failed = on!(scope, bus.request(Reflect(from, 2, guilty, Out::new(len))))?;
                let number = failed.ticket().number();
                assert_eq!(failure(failed.wait(patience())).command, number);
                let after = reflect(&mut bus, scope, from, 3, len)?;
                assert_eq!(failure(after.wait(patience())).command, number);
                let spoiled = reflect(&mut bus, scope, from, 4, len)?;
                bus.acknowledge(patience())?;
                assert_error!(spoiled.wait(patience()), Error::Spoiled);
                check(before, from, 1, len)?;
                check(reflect(&mut bus, scope, &[], 5, len)?, &[], 5, len)?;
            }
        }
    }
    Ok(())
}

fn too_much_data_is_refused_and_harms_nothing(rig: &Rig) -> Result {
    let words = ramp(MOST + 1);
    let mut bus = rig.open_with(|config| config.capacity = 16)?;
    for (from, len, advice) in [
        (&words[..], 1, "at most 65536 bytes"),
        (&[], usize::MAX, "at most 65536 bytes"),
        (&words[..257], 1, "raise the capacity"),
        (&[], 513, "raise the capacity"),
    ] {
        assert_error!(reflect(&mut bus, Scope::Block, from, 0, len), Error::Invalid(_), advice);
    }
    let held = reflect(&mut bus, Scope::Thread, &words[..256], 1, 512)?;
    assert_error!(reflect(&mut bus, Scope::Block, &[], 0, 1), Error::TooManyResults, "drop some");
    check(held, &words[..256], 1, 512)?;

    let (mut latch, from) = (Latch::new(&bus)?, &words[..256]);
    latch.hold(&mut bus)?;
    let response = reflect(&mut bus, Scope::Block, from, 2, 256)?;
    let crowded = bus.try_submit(Reflect::<Block>::new(from, 3, NOBODY, Out::new(0)));
    assert_error!(crowded, Error::Full);
    latch.open();
    check(response, from, 2, 256)
}
