//! `instrument.dpdk`: frames that wait in a DPDK ring port, to transformed images.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io::IoSlice;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use sentinel_bench::{Run, median_ns};
use sentinel_stream::format::{Format, MAX_HEADER_BYTES, Stamp};
use sentinel_stream::input::{Dpdk, DpdkOptions};
use sentinel_stream::net::DpdkDevice;
use sentinel_stream::pipeline::PipelineConfig;
use sentinel_stream::wire::Route;
use sentinel_stream::{Geometry, pattern};
use sentinel_test_network::dpdk::eal;

use super::stage::CHECK_EVERY;
use super::{Rig, open_bus};

const GEOMETRY: Geometry = Geometry::STANDARD;
const ROUNDS: usize = 5;

#[link(name = "rte_net_ring")]
unsafe extern "C" {
    fn rte_eth_from_ring(ring: *mut c_void) -> c_int;
}

#[link(name = "rte_ring")]
unsafe extern "C" {
    fn rte_ring_create(
        name: *const c_char,
        count: c_uint,
        socket: c_int,
        flags: c_uint,
    ) -> *mut c_void;
}

/// A port that receives what it sends. Those that DPDK makes itself hold only 1024 frames.
fn long_ring_port(mib: usize) -> Result<DpdkDevice> {
    const NAME: &CStr = c"long";
    const ONE_THREAD_AT_EACH_END: c_uint = 3;
    let first = DpdkDevice { name: "net_ring0".into(), eal: eal(mib + 128) };
    // This starts DPDK.
    Dpdk::open(&GEOMETRY, &first, &DpdkOptions { buffer_bytes: 1 << 20, ..Default::default() })?;
    // SAFETY: DPDK has started, no other thread uses it, and the ring is never freed.
    let port = unsafe {
        let ring = rte_ring_create(NAME.as_ptr(), 1 << 18, -1, ONE_THREAD_AT_EACH_END);
        if ring.is_null() { -1 } else { rte_eth_from_ring(ring) }
    };
    ensure!(port >= 0, "cannot make a ring port");
    Ok(DpdkDevice { name: format!("net_ring_{}", NAME.to_str()?), ..first })
}

pub fn measure(run: &mut Run) -> Result<()> {
    let (bus, mib) = (open_bus(run)?, if run.on_gpu() { 1024 } else { 64 });
    let options = DpdkOptions { buffer_bytes: mib << 20, ..Default::default() };
    let (input, mut sender) = Dpdk::with_sender(&GEOMETRY, &long_ring_port(mib)?, &options)?;
    let route = Route { to_mac: input.mac(), ..Route::default() };
    let mut rig = Rig::new(&bus, input, &PipelineConfig::default())?;

    // A buffer is a sixth larger than its fragment.
    let images = (mib << 20) / GEOMETRY.image_bytes() * 3 / 4;
    let (mut numbers, mut pixels) = (0.., vec![0; GEOMETRY.image_bytes()]);
    let per_bit = median_ns(ROUNDS, 8 * images * GEOMETRY.image_bytes(), || {
        for number in numbers.by_ref().take(images) {
            pattern::fill(number, 0, &mut pixels);
            for packet in 0..GEOMETRY.packets_per_image() {
                let mut header = [0; MAX_HEADER_BYTES];
                let cut =
                    GEOMETRY.write(&Stamp { epoch: 1, number, time_ns: 0 }, packet, &mut header);
                let framing = route.headers(route.to_mac, cut.header + cut.bytes.len());
                sender.send(&[
                    [&framing, &header[..cut.header], &pixels[cut.bytes]].map(IoSlice::new)
                ])?;
            }
        }
        let start = Instant::now();
        for _ in 0..images {
            let image = rig.pipeline.next().context("the stream ended")??;
            if image.sequence % CHECK_EVERY == 0 {
                rig.check(&image)?;
            }
        }
        let time = start.elapsed();
        // This gives back the last buffers.
        ensure!(rig.pipeline.poll(Duration::from_millis(20))?.is_pending(), "an image too many");
        Ok(time)
    })?;
    rig.verdict()?;
    ensure!(rig.pipeline.stats().lost.total() == 0, "images were lost");
    run.record("instrument.dpdk.gbit_s", 1.0 / per_bit);
    Ok(())
}
