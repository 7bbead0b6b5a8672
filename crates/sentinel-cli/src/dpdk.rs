//! `--dpdk` and `--eal`.

use sentinel_stream::net::DpdkDevice;

/// A network device that DPDK drives.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct DpdkArgs {
    /// Bypass the kernel on this device: a PCI address, or a virtual one such as net_memif0,role=server
    #[arg(long, value_name = "DEVICE", conflicts_with_all = ["udp", "interface", "pcap"])]
    dpdk: Option<String>,
    /// More arguments for DPDK's environment, as in --eal "--no-huge -m 512"
    #[arg(long, allow_hyphen_values = true, requires = "dpdk", conflicts_with_all = ["udp", "interface", "pcap"], value_name = "ARGUMENTS")]
    eal: Option<String>,
}

impl DpdkArgs {
    pub fn device(&self) -> Option<DpdkDevice> {
        let eal = self.eal.iter().flat_map(|eal| eal.split_whitespace()).map(str::to_owned);
        Some(DpdkDevice { name: self.dpdk.clone()?, eal: eal.collect() })
    }
}
