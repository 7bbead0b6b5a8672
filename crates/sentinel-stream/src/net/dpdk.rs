//! A network device that DPDK drives, in place of the kernel.

#[cfg(feature = "dpdk")]
use crate::format::Format;

/// The device for a DPDK input or destination.
#[derive(Clone, Debug, Default)]
pub struct DpdkDevice {
    /// A PCI address, or a virtual device such as `net_memif0`. Its driver's settings may follow, after commas.
    pub name: String,
    /// More arguments for DPDK's environment. Only those of a process's first device count.
    pub eal: Vec<String>,
}

#[cfg(feature = "dpdk")]
impl DpdkDevice {
    /// The settings of a port that fits this format's packets, and asks for none.
    pub(crate) fn port_for(
        &self,
        format: &dyn Format,
    ) -> Result<sentinel_dpdk::Options, crate::Error> {
        /// Few networks carry more.
        const JUMBO_MTU: usize = 9000;
        let (size, mtu) = (
            format.packet_size(),
            super::mtu_needed(format, std::net::Ipv6Addr::UNSPECIFIED.into()),
        );
        size.check()?;
        Ok(sentinel_dpdk::Options {
            device: self.name.clone(),
            eal: self.eal.clone(),
            mtu: if size.is_exact { mtu } else { mtu.min(JUMBO_MTU) },
            buffer_bytes: 0,
            payload_offset: 14 + 20 + 8 + size.header,
            udp_ports: Vec::new(),
            promiscuous: false,
        })
    }
}
