//! DAQIRI's image stream.

use super::{Cut, Format, Layout, PacketSize, Piece, Stamp, require};
use crate::Geometry;
use crate::wire::{Datagram, Header, Reject};

/// A geometry is all that the two ends of a DQRI stream must agree on.
impl Format for Geometry {
    fn name(&self) -> &'static str {
        "dqri"
    }

    fn packet_size(&self) -> PacketSize {
        PacketSize {
            header: Header::BYTES,
            payload: self.fragment_bytes(),
            is_exact: true,
            // The second lowest byte, which keeps runs of 256 packets together.
            counter: Header::PACKET_SEQUENCE_OFFSET + 2,
        }
    }

    fn layout(&self) -> Option<Layout> {
        let wrap = Some((self.images_per_batch() as u64) << 32);
        Some(Layout { wrap, ..Layout::new(self.width(), self.height(), self.encoding()) })
    }

    #[inline(always)]
    fn parse(&self, datagram: Datagram<'_>) -> Result<Piece, Reject> {
        let header = Header::parse(datagram.captured, datagram.sent_len)?;
        let fragments = self.fragments_per_image() as u16;
        let bytes = self.fragment((header.slot % fragments).into());
        require(
            usize::from(header.fragments_per_batch) == self.fragments_per_batch()
                && usize::from(header.payload_len) == bytes.len(),
            Reject::WrongGeometry,
        )?;
        let first_of_batch = u64::from(header.batch) * self.images_per_batch() as u64;
        Ok(Piece {
            epoch: header.epoch,
            image: first_of_batch + u64::from(header.slot / fragments),
            header: Header::BYTES as u32,
            offset: bytes.start as u32,
            len: header.payload_len.into(),
            ..Piece::default()
        })
    }

    fn explain(&self, datagram: Datagram<'_>) -> String {
        let found = Header::parse(datagram.captured, datagram.sent_len).map(|found| {
            let Header { fragments_per_batch, payload_len, slot, .. } = found;
            format!("it has {fragments_per_batch} fragments to a batch, and {payload_len} bytes in slot {slot}; ")
        });
        found.unwrap_or_default()
            + "give width, height, pixel, fragment-bytes and batch-images as the source has them"
    }

    fn packets_per_image(&self) -> usize {
        self.fragments_per_image()
    }

    #[inline(always)]
    fn write(&self, image: &Stamp, packet: usize, header: &mut [u8]) -> Cut {
        Header::new(self, image.epoch, image.number, packet).write(header);
        Cut { header: Header::BYTES, bytes: self.fragment(packet), second_port: false }
    }
}
