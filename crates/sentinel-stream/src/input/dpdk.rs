use std::collections::VecDeque;
use std::ptr::NonNull;
use std::time::{Duration, Instant, UNIX_EPOCH};

use sentinel_dpdk::{Options, Receiver, Sender};

use super::{DEFAULT_BUFFER_BYTES, Input, Packet, Progress, Received, check_buffer};
use crate::Error;
use crate::format::Format;
use crate::net::DpdkDevice;
use crate::wire::{Checksum, DEFAULT_PORT, Datagram, Link, MacAddress, Ports, Reject};

/// The settings of a [`Dpdk`] input.
#[derive(Clone, Debug)]
pub struct DpdkOptions {
    /// The stream's UDP port.
    pub port: u16,
    /// Another, for a source that sends to two.
    pub second_port: Option<u16>,
    /// The memory for frames, which comes from DPDK's.
    pub buffer_bytes: usize,
    /// Also receive frames that are addressed to other hosts.
    pub promiscuous: bool,
}

impl Default for DpdkOptions {
    fn default() -> Self {
        Self {
            port: DEFAULT_PORT,
            second_port: None,
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            promiscuous: false,
        }
    }
}

/// Frames that a network card writes straight into memory that the GPU reads.
pub struct Dpdk {
    receiver: Receiver,
    ports: Ports,
    promiscuous: bool,
    /// The input's clock, and when it was last moved on.
    time: u64,
    polled: Instant,
    closing: Option<Closing>,
}

struct Closing {
    /// The most frames that can have been waiting, less those taken since.
    frames_left: usize,
    drops: u64,
}

impl Dpdk {
    /// Frames have no stamps, so the clock counts no more than this between two polls. Otherwise
    /// images would time out in a stall, while their packets wait in the queue.
    const LONGEST_TICK: Duration = Duration::from_millis(1);

    /// Starts the device.
    pub fn open(
        format: &dyn Format,
        device: &DpdkDevice,
        options: &DpdkOptions,
    ) -> Result<Self, Error> {
        Ok(Self::with_sender(format, device, options)?.0)
    }

    /// Also gives the means to send on the device, which nothing else can open meanwhile.
    pub fn with_sender(
        format: &dyn Format,
        device: &DpdkDevice,
        options: &DpdkOptions,
    ) -> Result<(Self, Sender), Error> {
        let DpdkOptions { port, second_port, buffer_bytes, promiscuous } = *options;
        check_buffer(buffer_bytes)?;
        let udp_ports = [port].into_iter().chain(second_port).collect();
        let (receiver, sender) = sentinel_dpdk::open(&Options {
            buffer_bytes,
            udp_ports,
            promiscuous,
            ..device.port_for(format)?
        })?;
        let ports = Ports(port, second_port);
        Ok((
            Self { receiver, ports, promiscuous, time: 0, polled: Instant::now(), closing: None },
            sender,
        ))
    }

    /// The address to send frames to.
    pub fn mac(&self) -> MacAddress {
        MacAddress(self.receiver.mac())
    }
}

// SAFETY: each frame lies in a buffer of the receiver's memory, with room at both ends, and nothing
// writes any part of a buffer until it is released. Frames a stride apart are in neighbouring buffers.
#[allow(unsafe_code)]
unsafe impl Input for Dpdk {
    fn memory(&self) -> Vec<NonNull<[u8]>> {
        vec![self.receiver.memory()]
    }

    fn stride(&self) -> usize {
        self.receiver.stride()
    }

    fn receive(&mut self, packets: &mut VecDeque<Packet>, limit: usize) -> Result<Progress, Error> {
        let (now, mac) = (Instant::now(), self.receiver.mac());
        self.time += (now - self.polled).min(Self::LONGEST_TICK).as_nanos() as u64;
        self.polled = now;
        let arrival_ns = UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64);
        for _ in 0..limit {
            if let Some(Closing { frames_left, .. }) = &mut self.closing {
                let Some(left) = frames_left.checked_sub(1) else { return Ok(Progress::Ended) };
                *frames_left = left;
            }
            let Some(frame) = self.receiver.receive() else {
                return Ok(if self.closing.is_some() {
                    Progress::Ended
                } else {
                    Progress::Drained(self.time)
                });
            };
            let checksum = if frame.is_verified { Checksum::Trusted } else { Checksum::Unchecked };
            let is_ours =
                frame.captured.first_chunk().is_some_and(|to| *to == mac || to[0] & 1 == 1);
            let datagram =
                match Datagram::in_frame(frame.captured, Link::ETHERNET, checksum, |port| {
                    self.ports.contains(port)
                }) {
                    Err(Reject::OtherTraffic) => Err(Reject::OtherTraffic),
                    _ if !is_ours && !self.promiscuous => Err(Reject::OtherHost),
                    found => found.map(|(flow, datagram)| Received::new(flow, datagram, 0)),
                };
            packets.push_back(Packet { time: self.time, arrival_ns, datagram });
        }
        Ok(Progress::Drained(self.time))
    }

    fn release(&mut self, count: usize) {
        self.receiver.release(count);
    }

    fn close(&mut self) -> Result<(), Error> {
        let frames_left = self.receiver.memory().len() / self.receiver.stride();
        self.closing.get_or_insert(Closing { frames_left, drops: self.receiver.drops() });
        Ok(())
    }

    fn is_live(&self) -> bool {
        true
    }

    /// A polled device gives no signal.
    fn wait(&mut self, timeout: Duration) {
        std::thread::sleep(timeout.min(Duration::from_micros(20)));
    }

    fn kernel_drops(&mut self) -> u64 {
        self.closing.as_ref().map_or_else(|| self.receiver.drops(), |closing| closing.drops)
    }
}
