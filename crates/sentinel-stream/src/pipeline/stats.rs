use crate::assembly::{ImageLosses, PacketCounts};

/// What became of every packet and image.
///
/// Once the stream has ended, the accepted packets are those of the delivered images plus
/// `wasted_packets`, and the lost images are the gaps in the sequence numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize)]
pub struct Stats {
    /// The packets that were read.
    pub packets: PacketCounts,
    /// Packets that were never read, because the kernel had no room for them.
    pub kernel_drops: u64,
    /// Accepted packets whose image was then lost.
    pub wasted_packets: u64,
    /// Images that were handed to the caller.
    pub delivered: u64,
    /// Those of them that lack pixels, if incomplete images are kept.
    pub incomplete: u64,
    /// Images that were not.
    pub lost: ImageLosses,
    /// Images that came whole a second time, and were not taken for a new run's.
    pub repeated: u64,
    /// How often the source began again.
    pub restarts: u64,
    /// Whether the input is a capture that ends in the middle of a packet.
    pub cut_off: bool,
    /// The time from the first accepted packet to the latest delivered image.
    pub seconds: f64,
}
