//! Where a ring lies, and what the host wrote just before a packet.
#![allow(unsafe_code)]

use sentinel_host::{Backend, Bus, Config, Error, Memory, Nop, Residency, foreign};
use sentinel_suite::*;

use crate::rig::{Result, Rig};

cases![
    the_setting_forces_either_memory_and_the_default_is_the_best,
    without_vulkan_the_ring_is_pinned_and_says_why,
    a_command_sees_what_the_host_has_just_written,
    a_resident_bus_can_make_more_rings,
];

fn open(rig: &Rig, ring: Option<Memory>) -> sentinel_host::Result<Bus<Tests>> {
    let mut bus = Bus::open_with(Config { ring, ..rig.config() })?;
    assert_eq!(bus.call(Echo(7u8))?.wait(patience())?, 7);
    Ok(bus)
}

fn the_setting_forces_either_memory_and_the_default_is_the_best(rig: &Rig) -> Result {
    let pinned = open(rig, Some(Memory::Pinned))?.ring().to_string();
    assert_eq!(pinned, "pinned memory, since the settings say so");
    let (default, forced) = (open(rig, None)?.ring().clone(), open(rig, Some(Memory::Device)));
    match (rig.backend, default.memory) {
        (Backend::Cuda, Memory::Pinned) => {
            assert_error!(forced, Error::Unsupported(_), &default.reason)
        }
        (_, memory) => assert_eq!(forced?.ring().memory, memory),
    }
    Ok(())
}

fn without_vulkan_the_ring_is_pinned_and_says_why(rig: &Rig) -> Result {
    let body = || {
        println!("{}", open(rig, None)?.ring());
        Ok(())
    };
    let no_driver = [("VK_DRIVER_FILES", "/dev/null"), ("VK_ICD_FILENAMES", "/dev/null")];
    let text = rig.apart(&no_driver, body)?;
    let causes = rig.scale(&["CPU backend"][..], &["Vulkan", "MOVDIR64B"]);
    assert!(
        text.starts_with("pinned") && causes.iter().any(|cause| text.contains(cause)),
        "{text}"
    );
    Ok(())
}

/// The GPU has just read each line, so the host's stores to it are slow, and a packet could pass them.
fn a_command_sees_what_the_host_has_just_written(rig: &Rig) -> Result {
    const LEN: usize = 512;
    let mut bus = rig.open()?;
    let [mut whole, mut parted, mut lent] = [(); 3].map(|()| bus.pinned(&[0; LEN]).unwrap());
    for value in 1..rig.scale(100, 50_000) {
        let expected = value * LEN as u32;
        whole.as_mut_slice()?.fill(value);
        assert_eq!(bus.call(Digest::<Warp>::new(whole.read()))?.wait(patience())?, expected);

        let (buffer, skipped) = if value % 2 == 0 { (&mut whole, 0) } else { (&mut parted, 1) };
        let (first, mut second) = buffer.slice_mut(..).split_at(skipped as usize);
        let elements = second.reborrow().as_mut_slice()?;
        bus.submit(Digest::<Warp>::new(first.shared().read()))?;
        elements.fill(value);
        let sum = bus.call(Digest::<Warp>::new(second.shared().read()))?.wait(patience())?;
        assert_eq!(sum, expected - skipped * value);

        lent.as_mut_slice()?.fill(value);
        // SAFETY: the reply is waited for before the next write.
        let elements = unsafe { foreign::read(lent.address(), LEN) };
        assert_eq!(bus.call(Digest::<Warp>::new(elements))?.wait(patience())?, expected);
    }
    Ok(())
}

/// Mapping memory must not wait for a kernel that never parks.
fn a_resident_bus_can_make_more_rings(rig: &Rig) -> Result {
    let bus = rig.open_with(|config| config.residency = Residency::Always)?;
    for mut queue in [bus.queue()?, bus.queue()?] {
        assert_eq!(queue.ring(), bus.ring());
        queue.call(Nop)?.wait(patience())?;
    }
    Ok(())
}
