//! Opening a bus: settings, their errors, scheduling, and several buses at once.

use std::thread;
use std::time::Duration;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;
use sentinel_host::{
    Backend, Backoff, Bus, Config, Error, MAX_LANES, Memory, Nop, Residency, Scheduling,
};
use sentinel_suite::*;

use crate::core::check_teams;
use crate::rig::{Result, Rig, after_steps};

cases![
    each_bad_setting_says_what_to_use,
    a_missing_gpu_is_an_error_and_never_the_cpu,
    the_fewest_and_the_most_lanes_work,
    the_most_blocks_and_scratch_memory_work,
    scheduling_is_untouched_by_default,
    the_submitter_can_be_pinned,
    fifo_is_granted_or_names_the_capability,
    several_buses_run_side_by_side,
    one_bus_refuses_what_belongs_to_another,
];

fn each_bad_setting_says_what_to_use(rig: &Rig) -> Result {
    type Change = fn(&mut Config);
    let changes: [(Change, &str); 12] = [
        (|c| c.capacity = 0, "power of two"),
        (|c| c.capacity = 1, "power of two"),
        (|c| c.capacity = 1000, "capacity of 1000"),
        (|c| c.capacity = 1 << 40, "power of two"),
        (|c| c.lanes = 0, "multiple of 32"),
        (|c| c.lanes = 48, "multiple of 32"),
        (|c| c.lanes = MAX_LANES + 32, "multiple of 32"),
        (|c| c.blocks = 0, "use from 1 to"),
        (|c| c.blocks = 10_000, "cannot be resident together"),
        (|c| c.scratch_bytes = usize::MAX, "use at most"),
        (|c| c.trace = usize::MAX, "use at most"),
        (
            |c| {
                let limit = Duration::ZERO;
                c.residency = Residency::KeepWarm { limit };
            },
            "use at least",
        ),
    ];
    let open = |change: &dyn Fn(&mut Config)| {
        let mut config = rig.config();
        change(&mut config);
        Bus::<Tests>::open_with(config)
    };
    for (change, advice) in changes {
        assert_error!(open(&change), Error::Invalid(_), advice);
    }
    let backoff = Some(Backoff { first: Duration::from_secs(1), ..Backoff::default() });
    assert_error!(open(&|c| c.backoff = backoff), Error::Invalid(_), "backoff");
    assert_error!(
        open(&|c| c.device = 99),
        (Error::NoSuchDevice { .. } | Error::Invalid(_)),
        " 99:"
    );
    Ok(())
}

fn a_missing_gpu_is_an_error_and_never_the_cpu(rig: &Rig) -> Result {
    let body = || {
        let mut config = rig.config();
        config.backend = Backend::Cuda;
        let error = Bus::<Tests>::open_with(config).err().expect("no GPU");
        println!("{error}");
        assert_eq!(Backend::detect(), Backend::Cpu);
        Ok(())
    };
    let message = rig.apart(&[("CUDA_VISIBLE_DEVICES", "")], body)?;
    let advice = ["CUDA_VISIBLE_DEVICES", "choose the CPU backend"];
    assert!(advice.iter().any(|text| message.contains(text)), "{message}");
    Ok(())
}

fn the_fewest_and_the_most_lanes_work(rig: &Rig) -> Result {
    for lanes in [32, MAX_LANES] {
        let mut bus = rig.open_with(|config| config.lanes = lanes)?;
        check_teams(&mut bus)?;
        assert_eq!(bus.resources().is_some(), rig.backend == Backend::Cuda);
        if let Some(used) = bus.resources() {
            assert_eq!(used.register_limit, if lanes == 32 { 255 } else { 64 });
            assert!((32..=used.register_limit).contains(&used.registers), "{used}");
        }
    }
    Ok(())
}

fn the_most_blocks_and_scratch_memory_work(rig: &Rig) -> Result {
    let device = rig.backend.describe(0)?;
    check_teams(&mut rig.open_with(|config| {
        (config.blocks, config.scratch_bytes) = (device.max_blocks, device.max_scratch_bytes);
    })?)
}

fn affinity() -> Result<CpuSet> {
    Ok(sched_getaffinity(Pid::from_raw(0))?)
}

/// The calling thread's policy, of which `SCHED_FIFO` is 1.
fn policy() -> Result<u32> {
    let stat = std::fs::read_to_string("/proc/thread-self/stat")?;
    let (_, after_name) = stat.rsplit_once(") ").expect("a name in brackets");
    Ok(after_name.split(' ').nth(38).expect("52 fields").parse()?)
}

fn scheduling_is_untouched_by_default(rig: &Rig) -> Result {
    let before = (affinity()?, policy()?);
    let _bus = rig.open()?;
    assert_eq!((affinity()?, policy()?), before);
    Ok(())
}

/// Opens a bus with scheduling, on a thread that ends afterwards.
fn scheduled(rig: &Rig, fifo: bool, check: fn(Result<Bus<Tests>>, usize) -> Result) -> Result {
    let allowed = affinity()?;
    let core = (0..CpuSet::count()).rfind(|&core| allowed.is_set(core) == Ok(true));
    let core = core.expect("some core is allowed");
    let open = || rig.open_with(|config| config.scheduling = Some(Scheduling { core, fifo }));
    thread::scope(|scope| scope.spawn(|| check(open(), core)).join().unwrap())
}

fn the_submitter_can_be_pinned(rig: &Rig) -> Result {
    let (core, fifo) = (100_000, false);
    let refusal = Scheduling { core, fifo }.apply();
    assert_error!(refusal, Error::System(_), "core 100000");
    scheduled(rig, false, |bus, core| {
        let mut only = CpuSet::new();
        only.set(core)?;
        assert_eq!(affinity()?, only);
        check_teams(&mut bus?)
    })
}

fn fifo_is_granted_or_names_the_capability(rig: &Rig) -> Result {
    scheduled(rig, true, |bus, _| {
        match bus {
            Ok(_) => assert_eq!(policy()?, 1),
            Err(error) => assert!(error.to_string().contains("CAP_SYS_NICE"), "{error}"),
        }
        Ok(())
    })
}

fn several_buses_run_side_by_side(rig: &Rig) -> Result {
    let use_a_bus = |steps: u32| -> Result {
        let mut bus = rig.open()?;
        let mut buffer = bus.zeroed(Memory::Device, 8)?;
        for salt in 0..steps {
            bus.submit(Step::<Thread>::new(buffer.write(), salt))?;
        }
        assert_eq!(buffer.to_vec()?, [after_steps(0..steps); 8]);
        Ok(())
    };
    thread::scope(|scope| {
        let threads = [10, 5000, 20_000].map(|steps| scope.spawn(move || use_a_bus(steps)));
        threads.into_iter().try_for_each(|t| t.join().unwrap())
    })
}

fn one_bus_refuses_what_belongs_to_another(rig: &Rig) -> Result {
    let (mut bus, mut other) = (rig.open()?, rig.open()?);
    let (mut own, mut foreign) = (bus.pinned(&[0])?, other.pinned(&[0])?);
    let (ticket, fence) = (other.submit(Nop)?, other.fence(0)?);
    bus.submit(Nop)?;
    let refused = bus.submit(Blend::<Thread>::new(own.write(), foreign.read()));
    assert_error!(refused, Error::NotOurs("buffer"), "another bus");
    assert_error!(bus.wait(ticket, patience()), Error::NotOurs("ticket"));
    assert_error!(bus.after(ticket), Error::NotOurs("ticket"));
    assert_error!(bus.signal(&fence), Error::NotOurs("fence"));

    bus.submit(Step::<Thread>::new(own.write(), 1))?;
    other.submit(Step::<Thread>::new(foreign.write(), 2))?;
    assert_eq!([own.to_vec()?, foreign.to_vec()?], [[1], [2]]);
    Ok(())
}
