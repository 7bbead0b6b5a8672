//! The flags that choose where packets come from.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use sentinel_stream::input::{
    DEFAULT_BUFFER_BYTES, Ethernet, EthernetOptions, Input, Pcap, Udp, UdpOptions,
};
use sentinel_stream::pipeline::Stats;
use sentinel_stream::wire::{DEFAULT_PORT, Reject};
use sentinel_stream::{Geometry, net};

use crate::settings::udp_address;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// Receive UDP on this local address, or join this multicast group
    #[arg(long, value_parser = udp_address, value_name = "ADDRESS[:PORT]", overrides_with_all = ["interface", "pcap"])]
    udp: Option<SocketAddr>,
    /// Receive raw Ethernet on this interface, with no copy by the host; needs CAP_NET_RAW
    #[arg(long, value_name = "NAME", overrides_with = "pcap")]
    interface: Option<String>,
    /// Replay a pcap or pcapng capture
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// The stream's UDP port, for --interface and --pcap [default: 4096]
    #[arg(long)]
    port: Option<u16>,
    /// Split the stream among this many receive rings, for --interface
    #[arg(long, default_value_t = 1, value_name = "N")]
    queues: usize,
    /// The size of all receive rings together, or of the UDP socket's buffer
    #[arg(long, default_value_t = DEFAULT_BUFFER_BYTES >> 20, value_name = "MIB")]
    buffer_mib: usize,
    /// Also receive frames for other hosts and multicast groups, for --interface
    #[arg(long)]
    promiscuous: bool,
    /// Join the multicast group on this interface, in place of the routing table's choice
    #[arg(long, value_name = "NAME")]
    multicast_interface: Option<String>,
}

impl InputArgs {
    fn port(&self) -> u16 {
        self.udp.map(|address| address.port()).or(self.port).unwrap_or(DEFAULT_PORT)
    }

    /// The input, and a line that says what it is.
    pub fn open(&self, geometry: &Geometry) -> Result<(Box<dyn Input>, String)> {
        let (port, buffer_bytes) = (self.port(), self.buffer_mib.saturating_mul(1 << 20));
        if let Some(path) = &self.pcap {
            return Ok((
                Box::new(Pcap::open(geometry, path, port)?),
                format!("replaying {}", path.display()),
            ));
        }
        if let Some(interface) = &self.interface {
            let options = EthernetOptions {
                port,
                queues: self.queues,
                buffer_bytes,
                promiscuous: self.promiscuous,
            };
            let input = Ethernet::open(geometry, interface, &options)?;
            return Ok((Box::new(input), format!("receiving on {interface}, UDP port {port}")));
        }
        ensure!(
            self.port.is_none_or(|given| given == port),
            "with --udp, give the port as ADDRESS:PORT"
        );
        ensure!(self.queues == 1, "--queues needs --interface");
        let address = self.udp.unwrap_or((UdpOptions::default().address.ip(), port).into());
        let input = Udp::open(
            geometry,
            &UdpOptions { address, interface: self.multicast_interface.clone(), buffer_bytes },
        )?;
        let granted = input.buffer_bytes()?;
        if granted < buffer_bytes.min(1 << 30) {
            log!(
                "the socket's buffer is only {} KiB, so a fast stream will overflow it: raise it with `sysctl net.core.rmem_max={}`",
                granted >> 10,
                buffer_bytes / 2
            );
        }
        let description = format!("receiving on {}", input.address()?);
        Ok((Box::new(input), description))
    }

    /// Says what the counters mean for the user, if it is not plain from them.
    pub fn explain(&self, stats: &Stats, geometry: &Geometry) {
        if stats.cut_off {
            log!(
                "the capture is cut off in the middle of a packet; the images before that were used"
            );
        }
        if stats.packets.received() > stats.packets.rejected(Reject::OtherTraffic) {
            return;
        }
        let port = self.port();
        if self.pcap.is_some() {
            log!("the capture has no packet for UDP port {port}; --port chooses another");
        } else {
            let address = self.udp.unwrap_or(UdpOptions::default().address);
            let mtu = net::mtu_needed(geometry, address.ip());
            log!(
                "no packet came for UDP port {port}; check the address, and that the whole path has an MTU of {mtu}"
            );
        }
    }
}
