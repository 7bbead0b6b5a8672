//! The flags that choose where packets come from.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ArgAction;
use sentinel_stream::format::Format;
use sentinel_stream::input::{
    DEFAULT_BUFFER_BYTES, Ethernet, EthernetOptions, Input, Pcap, Udp, UdpOptions,
};
use sentinel_stream::net;
use sentinel_stream::pipeline::Stats;
use sentinel_stream::wire::{DEFAULT_PORT, Ports, Reject};

use crate::dpdk::DpdkArgs;
use crate::settings::udp_address;

#[derive(clap::Args)]
#[command(next_help_heading = "Input")]
pub struct InputArgs {
    /// Receive UDP on this local address, or join this multicast group
    #[arg(long, value_parser = udp_address, value_name = "ADDRESS[:PORT]", conflicts_with_all = ["interface", "pcap", "dpdk"])]
    udp: Option<SocketAddr>,
    /// Receive raw Ethernet on this interface, with no copy by the host; needs CAP_NET_RAW
    #[arg(long, value_name = "NAME", conflicts_with_all = ["udp", "pcap", "dpdk"])]
    interface: Option<String>,
    #[command(flatten)]
    dpdk: DpdkArgs,
    /// Replay a pcap or pcapng capture, or standard input for -
    #[arg(long, conflicts_with_all = ["udp", "interface", "dpdk"], value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// The stream's UDP port, or the two of an SLS module [default: 4096]
    #[arg(long, value_delimiter = ',', action = ArgAction::Set, value_name = "PORT[,PORT]")]
    port: Vec<u16>,
    /// Split the stream among this many receive rings, for --interface
    #[arg(long, default_value_t = 1, conflicts_with_all = ["udp", "pcap", "dpdk"], value_name = "N")]
    queues: usize,
    /// The size of all receive rings together, of the UDP socket's buffer, or of DPDK's buffers
    #[arg(long, default_value_t = DEFAULT_BUFFER_BYTES >> 20, conflicts_with = "pcap", value_name = "MIB")]
    buffer_mib: usize,
    /// Also receive frames for other hosts and multicast groups, for --interface and --dpdk
    #[arg(long, conflicts_with_all = ["udp", "pcap"])]
    promiscuous: bool,
    /// Join the multicast group on this interface, in place of the routing table's choice
    #[arg(long, conflicts_with_all = ["interface", "pcap", "dpdk"], value_name = "NAME")]
    multicast_interface: Option<String>,
}

impl InputArgs {
    pub fn ports(&self) -> Result<Ports> {
        let own = self.udp.map(|address| address.port()).filter(|port| *port != DEFAULT_PORT);
        let ports = match self.port[..] {
            [] => own.unwrap_or(DEFAULT_PORT).into(),
            [port] => port.into(),
            [first, second] if first != second || first == 0 => Ports(first, Some(second)),
            _ => bail!("--port takes one port, or two different ones"),
        };
        ensure!(own.is_none_or(|own| own == ports.0), "--udp and --port name different ports");
        Ok(ports)
    }

    /// The input, and a line that says what it is.
    pub fn open(&self, format: &dyn Format) -> Result<(Box<dyn Input>, String)> {
        let (ports, buffer_bytes) = (self.ports()?, self.buffer_mib.saturating_mul(1 << 20));
        let Ports(port, second_port) = ports;
        if let Some(path) = &self.pcap {
            return Ok((
                Box::new(Pcap::open(format, path, ports)?),
                format!("replaying {}", path.display()),
            ));
        }
        if let Some(interface) = &self.interface {
            let Self { queues, promiscuous, .. } = *self;
            let options = EthernetOptions { port, second_port, queues, buffer_bytes, promiscuous };
            let input = Ethernet::open(format, interface, &options)?;
            return Ok((Box::new(input), format!("receiving on {interface}, {ports}")));
        }
        ensure!(self.queues == 1, "--queues needs --interface");
        #[cfg(feature = "dpdk")]
        if let Some(device) = self.dpdk.device() {
            use sentinel_stream::input::{Dpdk, DpdkOptions};
            let options =
                DpdkOptions { port, second_port, buffer_bytes, promiscuous: self.promiscuous };
            let input = Dpdk::open(format, &device, &options)?;
            let description = format!("receiving on {} ({}), {ports}", device.name, input.mac());
            return Ok((Box::new(input), description));
        }
        ensure!(self.dpdk.device().is_none(), sentinel_stream::Error::NoDpdk);
        ensure!(!self.promiscuous, "--promiscuous needs --interface or --dpdk");
        let mut address = self.udp.unwrap_or(UdpOptions::default().address);
        address.set_port(port);
        let interface = self.multicast_interface.clone();
        let input =
            Udp::open(format, &UdpOptions { address, second_port, interface, buffer_bytes })?;
        let granted = input.buffer_bytes()?;
        if granted < buffer_bytes.min(1 << 30) {
            log!(
                "the socket's buffer is only {} KiB, so a fast stream will overflow it: raise it with `sysctl net.core.rmem_max={}`",
                granted >> 10,
                buffer_bytes / 2
            );
        }
        let second = input.second_port().map_or(String::new(), |port| format!(" and port {port}"));
        let description = format!("receiving on {}{second}", input.address()?);
        Ok((Box::new(input), description))
    }

    /// Says what the counters mean for the user, if it is not plain from them.
    pub fn explain(&self, stats: &Stats, format: &dyn Format) {
        if stats.cut_off {
            log!(
                "the capture is cut off in the middle of a packet; the images before that were used"
            );
        }
        if stats.delivered == stats.incomplete
            && stats.packets.accepted() > 0
            && format.name() == "sls"
        {
            log!(
                "no frame was complete; a partial readout needs --rows, and a module with two interfaces --port A,B"
            );
        }
        if self.pcap.is_none()
            && stats.packets.received() == stats.packets.rejected(Reject::OtherTraffic)
            && let Ok(ports) = self.ports()
        {
            let mtu =
                net::mtu_needed(format, self.udp.unwrap_or(UdpOptions::default().address).ip());
            let mtu = if format.packet_size().is_exact {
                format!("an MTU of {mtu}")
            } else {
                "the sender's MTU".into()
            };
            log!(
                "no packet came for {ports}; check the address, and that the whole path has {mtu}"
            );
        }
    }
}
