//! Finds the datagram in a frame.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use etherparse::{EtherType, IpNumber, Ipv6ExtensionSlice, LaxIpSlice, SingleVlanSlice, UdpHeader};

use super::{Reject, checksum};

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
    #[inline(always)]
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

/// The UDP port of a stream, and the second of a source that sends to two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports(pub u16, pub Option<u16>);

impl Ports {
    /// Whether `port` is one of them.
    #[inline]
    pub fn contains(self, port: u16) -> bool {
        self.0 == port || self.1 == Some(port)
    }
}

impl From<u16> for Ports {
    fn from(port: u16) -> Self {
        Self(port, None)
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            None => write!(f, "UDP port {}", self.0),
            Some(second) => write!(f, "UDP ports {} and {second}", self.0),
        }
    }
}

/// A datagram's IP addresses and destination port. Its source port is no part of this, since
/// senders change it from one run to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(Rust, packed(8))]
pub struct Flow {
    /// As numbers, with IPv4 addresses mapped, so that flows move and compare in registers.
    from: u128,
    to: u128,
    /// A whole word, since padding would be copied through the stack, which stalls each packet.
    port: u64,
}

#[inline(always)]
fn number(address: IpAddr) -> u128 {
    u128::from_le_bytes(match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    })
}

fn address(number: u128) -> IpAddr {
    Ipv6Addr::from(number.to_le_bytes()).to_canonical()
}

impl Flow {
    /// The flow from one address to another's `port`.
    #[inline]
    pub fn new(from: IpAddr, to: IpAddr, port: u16) -> Self {
        Self { from: number(from), to: number(to), port: port.into() }
    }

    /// The sender's address.
    pub fn from(&self) -> IpAddr {
        address(self.from)
    }

    /// The receiver's address.
    pub fn to(&self) -> IpAddr {
        address(self.to)
    }

    /// The receiver's port.
    #[inline]
    pub fn port(&self) -> u16 {
        self.port as u16
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {} port {}", self.from(), self.to(), self.port())
    }
}

/// What is known of a frame's checksums.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Checksum {
    /// A network card or the kernel has checked them, or the frame never left this host.
    Trusted,
    /// Nothing has checked them.
    Unchecked,
}

/// The payload of a UDP datagram.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Datagram<'a> {
    /// As much of it as was captured.
    pub captured: &'a [u8],
    /// Its length when it was sent.
    pub sent_len: usize,
}

/// The parts of an IP packet that holds UDP.
struct Ip<'a> {
    from: u128,
    to: u128,
    /// Empty for IPv6, which has no checksum.
    header: &'a [u8],
    udp: &'a [u8],
    is_fragment: bool,
    is_truncated: bool,
}

impl<'a> Datagram<'a> {
    /// Finds the datagram in a frame, over IPv4 or IPv6, if `is_wanted` takes its destination port.
    #[inline(always)]
    pub fn in_frame(
        frame: &'a [u8],
        link: Link,
        checksum: Checksum,
        is_wanted: impl FnOnce(u16) -> bool,
    ) -> Result<(Flow, Self), Reject> {
        let packet = link.ip_packet(frame).ok_or(Reject::OtherTraffic)?;
        let ip = match Ip::plain(packet) {
            Some(ip) => ip,
            None => Ip::any(packet).ok_or(Reject::OtherTraffic)?,
        };
        ip.datagram(checksum, is_wanted)
    }
}

impl<'a> Ip<'a> {
    /// A whole IPv4 packet with no options. Nearly all are such, and this takes a third of the time.
    #[inline(always)]
    fn plain(packet: &'a [u8]) -> Option<Self> {
        let header: &[u8; 20] = packet.first_chunk()?;
        let is_fragment = header[6] & 0x3f != 0 || header[7] != 0;
        if header[0] != 0x45 || is_fragment || header[9] != IpNumber::UDP.0 {
            return None;
        }
        const MAPPED: u128 = 0xffff << 80;
        let address =
            |word: usize| u128::from(u32::from_le_bytes(header.as_chunks().0[word])) << 96 | MAPPED;
        let udp = packet.get(20..u16::from_be_bytes([header[2], header[3]]).into())?;
        let (from, to) = (address(3), address(4));
        Some(Self { from, to, header, udp, is_fragment, is_truncated: false })
    }

    #[cold]
    fn any(packet: &'a [u8]) -> Option<Self> {
        let Ok((ref net, None)) = LaxIpSlice::from_slice(packet) else {
            return None;
        };
        let ip = net.payload();
        (ip.ip_number == IpNumber::UDP && (!ip.fragmented || is_first_fragment(net))).then(|| {
            Self {
                from: number(net.source_addr()),
                to: number(net.destination_addr()),
                header: net.ipv4().map_or(&[], |ip| &packet[..ip.header().slice().len()]),
                udp: ip.payload,
                is_fragment: ip.fragmented,
                is_truncated: ip.incomplete,
            }
        })
    }

    #[inline(always)]
    fn datagram(
        self,
        checksum: Checksum,
        is_wanted: impl FnOnce(u16) -> bool,
    ) -> Result<(Flow, Datagram<'a>), Reject> {
        let (udp, payload) =
            self.udp.split_first_chunk::<{ UdpHeader::LEN }>().ok_or(Reject::OtherTraffic)?;
        let [port, len] = [2, 4].map(|i| u16::from_be_bytes([udp[i], udp[i + 1]]));
        if !is_wanted(port) {
            return Err(Reject::OtherTraffic);
        }
        if self.is_fragment {
            return Err(Reject::IpFragment);
        }
        let sent_len = usize::from(len).checked_sub(UdpHeader::LEN);
        let sent_len = sent_len.filter(|len| *len <= payload.len() || self.is_truncated);
        let sent_len = sent_len.ok_or(Reject::BadLength)?;
        if checksum == Checksum::Unchecked {
            let whole = self.udp.get(..len.into()).filter(|_| udp[6..] != [0, 0]);
            if !checksum::ip_holds(self.header)
                || whole.is_some_and(|udp| !checksum::udp_holds(self.from, self.to, udp))
            {
                return Err(Reject::BadChecksum);
            }
        }
        let captured = &payload[..sent_len.min(payload.len())];
        Ok((
            Flow { from: self.from, to: self.to, port: port.into() },
            Datagram { captured, sent_len },
        ))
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
