//! The headers of the frames that a source builds.

use std::fmt;
use std::net::SocketAddrV4;
use std::str::FromStr;

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4Header, SingleVlanHeader, UdpHeader, VlanId, VlanPcp,
};

/// An Ethernet address, written as `02:00:00:00:00:01`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MacAddress(pub [u8; 6]);

impl FromStr for MacAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let bytes: Option<Vec<u8>> =
            text.split([':', '-']).map(|pair| u8::from_str_radix(pair, 16).ok()).collect();
        (bytes.and_then(|bytes| bytes.try_into().ok()).map(Self))
            .ok_or_else(|| format!("`{text}` is not a MAC address such as 02:00:00:00:00:01"))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// The addresses in the frames that a source builds itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    /// The sender's IP address and port.
    pub from: SocketAddrV4,
    /// The receiver's IP address and port.
    pub to: SocketAddrV4,
    /// The receiver's Ethernet address.
    pub to_mac: MacAddress,
    /// An 802.1Q tag: the VLAN (12 bits) and the priority (3 bits).
    pub vlan: Option<(u16, u8)>,
}

impl Route {
    /// This route, or with `second` that to the next port.
    pub fn port(&self, second: bool) -> Self {
        let to = SocketAddrV4::new(*self.to.ip(), self.to.port().wrapping_add(second.into()));
        Self { to, ..*self }
    }

    /// The Ethernet, IPv4 and UDP headers for a datagram of `len` bytes. The UDP checksum is zero,
    /// which IPv4 takes as absent.
    ///
    /// # Panics
    /// If `len` is more than IPv4 carries, or the tag's fields are too wide.
    pub fn headers(&self, from_mac: MacAddress, len: usize) -> Vec<u8> {
        let udp = UdpHeader::without_ipv4_checksum(self.from.port(), self.to.port(), len)
            .expect("the datagram fits UDP");
        let (from, to) = (self.from.ip().octets(), self.to.ip().octets());
        let mut ip = Ipv4Header::new(udp.length, 64, IpNumber::UDP, from, to)
            .expect("the datagram fits IPv4");
        ip.header_checksum = ip.calc_header_checksum();
        let tag = self.vlan.map(|(id, priority)| SingleVlanHeader {
            pcp: VlanPcp::try_new(priority).expect("a priority has 3 bits"),
            drop_eligible_indicator: false,
            vlan_id: VlanId::try_new(id).expect("a VLAN has 12 bits"),
            ether_type: EtherType::IPV4,
        });
        let ethernet = Ethernet2Header {
            source: from_mac.0,
            destination: self.to_mac.0,
            ether_type: if tag.is_some() { EtherType::VLAN_TAGGED_FRAME } else { EtherType::IPV4 },
        };
        let tag = tag.map_or(Vec::new(), |tag| tag.to_bytes().into());
        [&ethernet.to_bytes()[..], &tag, &ip.to_bytes(), &udp.to_bytes()].concat()
    }
}

impl Default for Route {
    /// From and to the default port on loopback.
    fn default() -> Self {
        let loopback = SocketAddrV4::new(std::net::Ipv4Addr::LOCALHOST, super::DEFAULT_PORT);
        Self { from: loopback, to: loopback, to_mac: MacAddress::default(), vlan: None }
    }
}
