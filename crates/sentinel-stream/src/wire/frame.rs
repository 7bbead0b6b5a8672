use std::fmt;
use std::net::SocketAddrV4;
use std::str::FromStr;

use etherparse::{
    EtherType, Ethernet2Header, IpNumber, Ipv4Header, Ipv6ExtensionSlice, LaxIpSlice,
    SingleVlanHeader, SingleVlanSlice, UdpHeader, UdpHeaderSlice, VlanId, VlanPcp,
};

use super::Reject;

/// What comes before the IP header of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// A header that names the next protocol, which may be VLAN tags.
    Typed {
        /// Where the EtherType lies.
        type_offset: usize,
        /// The header's length.
        len: usize,
    },
    /// A header of this many bytes, then IP.
    Opaque(usize),
}

impl Link {
    /// Ethernet II.
    pub const ETHERNET: Self = Self::Typed { type_offset: 12, len: 14 };

    /// What follows this header and any VLAN tags, if it is IP.
    #[inline]
    fn ip_packet(self, frame: &[u8]) -> Option<&[u8]> {
        let (mut ether_type, mut rest) = match self {
            Self::Opaque(len) => return frame.get(len..),
            Self::Typed { type_offset, len } => (
                u16::from_be_bytes(*frame.get(type_offset..)?.first_chunk()?).into(),
                frame.get(len..)?,
            ),
        };
        while let EtherType::VLAN_TAGGED_FRAME
        | EtherType::PROVIDER_BRIDGING
        | EtherType::VLAN_DOUBLE_TAGGED_FRAME = ether_type
        {
            let tag = SingleVlanSlice::from_slice(rest).ok()?;
            (ether_type, rest) = (tag.ether_type(), tag.payload_slice());
        }
        matches!(ether_type, EtherType::IPV4 | EtherType::IPV6).then_some(rest)
    }
}

/// The payload of a UDP datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// As much of it as was captured.
    pub captured: &'a [u8],
    /// Its length when it was sent.
    pub sent_len: usize,
}

impl<'a> Datagram<'a> {
    /// Finds the datagram for UDP port `port` in a frame, over IPv4 or IPv6.
    #[inline]
    pub fn in_frame(frame: &'a [u8], link: Link, port: u16) -> Result<Self, Reject> {
        let packet = link.ip_packet(frame).ok_or(Reject::OtherTraffic)?;
        let Ok((ref net, None)) = LaxIpSlice::from_slice(packet) else {
            return Err(Reject::OtherTraffic);
        };
        let ip = net.payload();
        if ip.ip_number != IpNumber::UDP || ip.fragmented && !is_first_fragment(net) {
            return Err(Reject::OtherTraffic);
        }
        let udp = UdpHeaderSlice::from_slice(ip.payload).map_err(|_| Reject::OtherTraffic)?;
        if udp.destination_port() != port {
            return Err(Reject::OtherTraffic);
        }
        if ip.fragmented {
            return Err(Reject::IpFragment);
        }
        let payload = &ip.payload[UdpHeader::LEN..];
        match usize::from(udp.length()).checked_sub(UdpHeader::LEN) {
            Some(sent_len) if sent_len <= payload.len() || ip.incomplete => {
                Ok(Self { captured: &payload[..sent_len.min(payload.len())], sent_len })
            }
            _ => Err(Reject::BadLength),
        }
    }
}

/// Only the first piece of a fragmented datagram starts with a UDP header.
fn is_first_fragment(net: &LaxIpSlice<'_>) -> bool {
    match net {
        LaxIpSlice::Ipv4(ip) => ip.header().fragments_offset().value() == 0,
        LaxIpSlice::Ipv6(ip) => ip.extensions().clone().into_iter().any(|extension| {
            matches!(extension, Ipv6ExtensionSlice::Fragment(f) if f.fragment_offset().value() == 0)
        }),
    }
}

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
