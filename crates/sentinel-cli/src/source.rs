//! `sentinel source`.

use std::fmt;
use std::net::{SocketAddr, SocketAddrV4};
use std::num::NonZeroU64;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ArgAction;
use sentinel_stream::Shape;
use sentinel_stream::npy::NpyReader;
use sentinel_stream::source::{Destination, Faults, Images, Sent, Source};
use sentinel_stream::wire::{MacAddress, Route};
use serde::Serialize;

use crate::dpdk::DpdkArgs;
use crate::egress::print;
use crate::format::{FormatArgs, FormatName};
use crate::settings::{ConfigArg, udp_address};
use crate::signals::stop_flag;

/// Send the test pattern, or the images of a .npy file, as a detector or a camera would.
///
/// With no destination it sends UDP to 127.0.0.1:4096.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArg,
    /// Send this array of shape (N, height, width) in place of the test pattern
    #[arg(long, value_name = "FILE.npy")]
    input: Option<PathBuf>,
    /// Stop after this many images [default: the file once, or the pattern until Ctrl-C]
    #[arg(long, conflicts_with = "batches", value_name = "N")]
    images: Option<u64>,
    /// Stop after this many batches, which in sls and gvsp have 16 images
    #[arg(long, conflicts_with = "images", value_name = "N")]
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
    /// For dqri: the number that tells this run from others [default: random]
    #[arg(long)]
    epoch: Option<NonZeroU64>,
    /// The number of the first image [default: 0 for dqri, else 1]
    #[arg(long, conflicts_with = "first_batch", value_name = "N")]
    first_image: Option<u64>,
    /// For dqri: the number of the first batch
    #[arg(long, conflicts_with = "first_image", value_name = "N")]
    first_batch: Option<u32>,
    /// For sls: send each frame's second half to the next port
    #[arg(long)]
    two_ports: bool,
    /// For gvsp: send the extended headers, whose ids do not wrap
    #[arg(long)]
    extended_ids: bool,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    destination: DestinationArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    faults: FaultArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Destination")]
struct DestinationArgs {
    /// Send UDP to this host or multicast group
    #[arg(long, value_parser = udp_address, value_name = "ADDRESS[:PORT]", conflicts_with_all = ["interface", "pcap", "dpdk"])]
    udp: Option<SocketAddr>,
    /// Send raw Ethernet on this interface; needs CAP_NET_RAW and --to-mac
    #[arg(long, value_name = "NAME", requires = "to_mac", conflicts_with_all = ["udp", "pcap", "dpdk"])]
    interface: Option<String>,
    #[command(flatten)]
    dpdk: DpdkArgs,
    /// Write a capture file, or standard output for -
    #[arg(long, conflicts_with_all = ["udp", "interface", "dpdk"], value_name = "FILE")]
    pcap: Option<PathBuf>,
    /// Replace the capture file if it exists
    #[arg(long, conflicts_with_all = ["udp", "interface", "dpdk"])]
    overwrite: bool,
    /// Send UDP on this interface, in place of the routing table's choice
    #[arg(long, conflicts_with_all = ["interface", "pcap", "dpdk"], value_name = "NAME")]
    multicast_interface: Option<String>,
    /// The receiver's Ethernet address in raw or captured frames
    #[arg(long, conflicts_with = "udp", value_name = "MAC")]
    to_mac: Option<MacAddress>,
    /// The receiver's IPv4 address in raw or captured frames [default: 127.0.0.1:4096]
    #[arg(long, value_parser = ipv4_address, conflicts_with = "udp", value_name = "ADDRESS[:PORT]")]
    to: Option<SocketAddrV4>,
    /// The sender's IPv4 address in raw or captured frames [default: 127.0.0.1:4096]
    #[arg(long, value_parser = ipv4_address, conflicts_with = "udp", value_name = "ADDRESS[:PORT]")]
    from: Option<SocketAddrV4>,
    /// Tag raw or captured frames with this VLAN
    #[arg(long, conflicts_with = "udp", value_name = "ID")]
    vlan: Option<u16>,
    /// The priority in the VLAN tag
    #[arg(long, requires = "vlan", conflicts_with = "udp", value_name = "0-7")]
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
        if let Some(device) = self.dpdk.device() {
            ensure!(self.to_mac.is_some(), "--dpdk needs --to-mac");
            return Ok(Destination::Dpdk { device, route });
        }
        Ok(match (self.interface, self.pcap) {
            (Some(interface), _) => Destination::Ethernet { interface, route },
            (_, Some(path)) if path == Path::new("-") => {
                Destination::Pcap { path: "/dev/stdout".into(), overwrite: true, route }
            }
            (_, Some(path)) => Destination::Pcap { path, overwrite: self.overwrite, route },
            _ if self.overwrite => bail!("--overwrite needs --pcap"),
            _ if route != loopback => {
                bail!(
                    "--to, --from, --to-mac and --vlan need --interface, --dpdk or --pcap; for UDP, use --udp ADDRESS"
                )
            }
            _ => Destination::Udp {
                to: self.udp.unwrap_or(loopback.to.into()),
                interface: self.multicast_interface,
            },
        })
    }
}

/// Whether two paths lead to one file.
fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    identity(one).is_some_and(|one| Some(one) == identity(other))
}

pub fn run(args: Args) -> Result<()> {
    let file = args.input.as_deref().map(NpyReader::open).transpose()?;
    let shape = |file: &NpyReader| Shape {
        width: file.width(),
        height: file.height(),
        pixel: file.pixel(),
    };
    let format =
        args.format.to_send(file.as_ref().map(shape), args.two_ports, args.extended_ids)?;
    args.format.only_for(FormatName::Dqri, "--epoch", args.epoch.is_some())?;
    args.format.only_for(FormatName::Dqri, "--first-batch", args.first_batch.is_some())?;
    ensure!(
        args.cores.len() <= args.threads.max(1),
        "--cores names more cores than there are --threads"
    );
    let batch = args.format.images_per_batch(format.layout().expect("it can be sent").shape())?;

    let FaultArgs { loss, reorder, duplicate, seed } = args.faults;
    let defaults = Source::boxed(format);
    let first_of_batch = args.first_batch.map(|first| u64::from(first) * batch);
    let source = Source {
        format: defaults.format,
        images: file.map_or(defaults.images, Images::file),
        epoch: args.epoch.unwrap_or(defaults.epoch),
        first_image: args.first_image.or(first_of_batch).unwrap_or(defaults.first_image),
        count: args.images.or(args.batches.map(|batches| batches.saturating_mul(batch))),
        gbit_s: args.rate,
        threads: args.threads,
        cores: args.cores,
        faults: Faults { loss, reorder, duplicate, seed },
    };
    let (destination, mut takes_stdout) = (args.destination.destination()?, false);
    if let Destination::Pcap { path, .. } = &destination {
        let mut inputs = [&args.input, &args.config.config].into_iter().flatten();
        ensure!(
            !inputs.any(|input| is_same_file(input, path)),
            "{} is also an input",
            path.display()
        );
        takes_stdout = is_same_file(path, "/dev/stdout".as_ref());
    }
    let sent = source.run(&destination, stop_flag())?;

    let epoch = (args.format.format == FormatName::Dqri).then_some(source.epoch);
    let summary = Summary { sent, epoch, format: source.format.to_string() };
    match (takes_stdout, args.json) {
        (false, json) => print(&summary, json)?,
        (true, true) => log!("{}", serde_json::to_string_pretty(&summary)?),
        (true, false) => log!("{summary}"),
    }
    Ok(())
}

#[derive(Serialize)]
struct Summary {
    #[serde(flatten)]
    sent: Sent,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<NonZeroU64>,
    #[serde(skip)]
    format: String,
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
        self.epoch.iter().try_for_each(|epoch| write!(f, "epoch {epoch}; "))?;
        f.write_str(&self.format)
    }
}
