//! `sentinel source`.

use std::fmt;
use std::net::{SocketAddr, SocketAddrV4};
use std::num::NonZeroU64;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::ArgAction;
use sentinel_stream::Geometry;
use sentinel_stream::npy::NpyReader;
use sentinel_stream::source::{Destination, Faults, Images, Sent, Source};
use sentinel_stream::wire::{MacAddress, Route};
use serde::Serialize;

use crate::egress::print;
use crate::settings::{ConfigArg, GeometryArgs, udp_address};
use crate::signals::stop_flag;

/// Send the test pattern, or the images of a .npy file, as DQRI packets.
///
/// With no destination it sends UDP to 127.0.0.1:4096.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Send this uint16 array of shape (N, height, width) in place of the test pattern
    #[arg(long, value_name = "FILE.npy")]
    input: Option<PathBuf>,
    /// Stop after this many batches [default: the file once, or the pattern until Ctrl-C]
    #[arg(long, value_name = "N")]
    batches: Option<u64>,
    /// The pace, in Gbit/s of pixels [default: as fast as possible]
    #[arg(long, value_name = "GBIT_S")]
    rate: Option<f64>,
    /// Sending threads
    #[arg(long, default_value_t = 1, value_name = "N")]
    threads: usize,
    /// Pin the threads to these cores
    #[arg(long, value_delimiter = ',', action = ArgAction::Set, value_name = "CORE,...")]
    cores: Vec<usize>,
    /// The number that tells this run from others [default: random]
    #[arg(long)]
    epoch: Option<NonZeroU64>,
    /// The number of the first batch
    #[arg(long, default_value_t = 0, value_name = "N")]
    first_batch: u32,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: DestinationArgs,
    #[command(flatten)]
    geometry: GeometryArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Destination")]
struct DestinationArgs {
    /// Send UDP to this host or multicast group
    #[arg(long, value_parser = udp_address, value_name = "ADDRESS[:PORT]", overrides_with_all = ["interface", "pcap"])]
    udp: Option<SocketAddr>,
    /// Send raw Ethernet on this interface; needs CAP_NET_RAW and --to-mac
    #[arg(long, value_name = "NAME", requires = "to_mac", overrides_with = "pcap")]
    interface: Option<String>,
    /// Write a capture file
    #[arg(long, value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Replace the capture file if it exists
    #[arg(long)]
    overwrite: bool,
    /// Send UDP on this interface, in place of the routing table's choice
    #[arg(long, value_name = "NAME")]
    multicast_interface: Option<String>,
    /// The receiver's Ethernet address in raw or captured frames
    #[arg(long, value_name = "MAC")]
    to_mac: Option<MacAddress>,
    /// The receiver's IPv4 address in raw or captured frames [default: 127.0.0.1:4096]
    #[arg(long, value_parser = ipv4_address, value_name = "ADDRESS[:PORT]")]
    to: Option<SocketAddrV4>,
    /// The sender's IPv4 address in raw or captured frames [default: 127.0.0.1:4096]
    #[arg(long, value_parser = ipv4_address, value_name = "ADDRESS[:PORT]")]
    from: Option<SocketAddrV4>,
    /// Tag raw or captured frames with this VLAN
    #[arg(long, value_name = "ID")]
    vlan: Option<u16>,
    /// The priority in the VLAN tag
    #[arg(long, requires = "vlan", value_name = "0-7")]
    priority: Option<u8>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Damage, for testing")]
struct FaultArgs {
    /// The probability that a packet is left out
    #[arg(long, default_value_t = 0.0, value_name = "P")]
    loss: f64,
    /// The probability that a packet changes places with another nearby
    #[arg(long, default_value_t = 0.0, value_name = "P")]
    reorder: f64,
    /// The probability that a packet is sent twice
    #[arg(long, default_value_t = 0.0, value_name = "P")]
    duplicate: f64,
    /// Decides which packets are hit
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn ipv4_address(text: &str) -> Result<SocketAddrV4> {
    match udp_address(text)? {
        SocketAddr::V4(address) => Ok(address),
        SocketAddr::V6(_) => bail!("raw and captured frames are IPv4"),
    }
}

impl DestinationArgs {
    fn destination(self) -> Result<Destination> {
        let loopback = Route::default();
        let route = Route {
            from: self.from.unwrap_or(loopback.from),
            to: self.to.unwrap_or(loopback.to),
            to_mac: self.to_mac.unwrap_or_default(),
            vlan: self.vlan.map(|id| (id, self.priority.unwrap_or(0))),
        };
        Ok(match (self.interface, self.pcap) {
            (Some(interface), _) => Destination::Ethernet { interface, route },
            (_, Some(path)) => Destination::Pcap { path, overwrite: self.overwrite, route },
            _ if route != loopback => {
                bail!(
                    "--to, --from, --to-mac and --vlan need --interface or --pcap; for UDP, use --udp ADDRESS"
                )
            }
            _ => Destination::Udp {
                to: self.udp.unwrap_or(loopback.to.into()),
                interface: self.multicast_interface,
            },
        })
    }
}

pub fn run(args: Args) -> Result<()> {
    let file = args.input.as_deref().map(NpyReader::open).transpose()?;
    let geometry = GeometryArgs {
        width: args.geometry.width.or(file.as_ref().map(NpyReader::width)),
        height: args.geometry.height.or(file.as_ref().map(NpyReader::height)),
        ..args.geometry
    }
    .geometry()?;
    let FaultArgs { loss, reorder, duplicate, seed } = args.faults;
    let defaults = Source::new(geometry);
    let source = Source {
        geometry,
        images: file.map_or(defaults.images, Images::file),
        epoch: args.epoch.unwrap_or(defaults.epoch),
        first_batch: args.first_batch,
        batches: args.batches,
        gbit_s: args.rate,
        threads: args.threads,
        cores: args.cores,
        faults: Faults { loss, reorder, duplicate, seed },
    };
    let sent = source.run(&args.destination.destination()?, stop_flag())?;

    print(&Summary { sent, epoch: source.epoch, geometry }, args.json)
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    sent: Sent,
    epoch: NonZeroU64,
    #[serde(skip)]
    geometry: Geometry,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sent { images, packets, lost, duplicated, bytes, seconds } = self.sent;
        let gbit_s = bytes as f64 * 8e-9 / seconds;
        writeln!(
            f,
            "sent {images} images in {packets} packets: {seconds:.2} s, {gbit_s:.2} Gbit/s"
        )?;
        if lost + duplicated > 0 {
            writeln!(f, "on purpose: {lost} packets left out, {duplicated} sent twice")?;
        }
        write!(f, "epoch {}; {}", self.epoch, self.geometry)
    }
}
