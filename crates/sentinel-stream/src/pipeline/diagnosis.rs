//! Tells a wrong set-up, which is an error, from a bad packet, which is only counted.

use crate::assembly::PacketCounts;
use crate::format::{self, Format};
use crate::wire::{Datagram, Flow, Reject};
use crate::{Error, net};

#[derive(Default)]
pub(super) struct Diagnosis {
    /// What a recent packet that points to the set-up says is wrong.
    suspicion: Option<Error>,
    /// How many such packets have come since one was accepted, and since an image was complete.
    in_a_row: u64,
    since_complete: u64,
    /// The complete and the lost images when that last happened.
    images: (u64, u64),
    /// The first datagram that was of no use.
    sample: Option<String>,
}

impl Diagnosis {
    /// This many suspect packets in a row are no accident, nor are this many among as many lost
    /// images with none complete.
    const PACKETS: u64 = 64;
    const IMAGES: u64 = 16;

    #[inline]
    pub fn note_accepted(&mut self) {
        self.in_a_row = 0;
    }

    /// Notes a frame in which the input found no datagram.
    pub fn note_frame(&mut self, cause: Reject, format: &dyn Format) {
        if cause == Reject::IpFragment {
            self.suspect(|| Error::IpFragments { needed: net::mtu_needed(format, net::IPV4) });
        }
    }

    /// Notes a datagram that was rejected, or with no `cause` one that came before the layout.
    #[cold]
    pub fn note_datagram(
        &mut self,
        cause: Option<Reject>,
        flow: &Flow,
        datagram: Datagram<'_>,
        format: &dyn Format,
    ) {
        use Reject::*;
        let (size, len) = (format.packet_size(), datagram.sent_len);
        let is_unsound = cause.is_none_or(|cause| {
            matches!(
                cause,
                Truncated | BadMagic | BadVersion | BadCrc | BadLength | BadField | WrongGeometry
            )
        });
        let found =
            (is_unsound || self.sample.is_none()).then(|| format::recognise(datagram)).flatten();
        if self.sample.is_none() {
            let start = datagram.captured.iter().take(16).map(|byte| format!("{byte:02x}"));
            let mut sample = format!(
                "the first was {flow}, with {len} bytes that start {}",
                String::from_iter(start)
            );
            if cause.is_none() && found == Some(format.name()) {
                sample = format!("{sample}; {}", format.explain(datagram));
            }
            self.sample = Some(sample);
        }
        let room = size.header + size.payload;
        match (cause, found) {
            _ if !is_unsound => {}
            (_, Some(found)) if found != format.name() => {
                self.suspect(|| Error::WrongFormat { expected: format.name(), found });
            }
            (Some(WrongGeometry), _) if len <= room || matches!(found, Some("dqri" | "sls")) => {
                self.suspect(|| Error::WrongGeometry {
                    expected: format.to_string(),
                    found: format.explain(datagram),
                })
            }
            (None | Some(Truncated | BadLength | WrongGeometry), _) if len > room => {
                self.suspect(|| Error::Offload { len, room });
            }
            (None | Some(Truncated), _) if datagram.captured.len() < len => {
                self.suspect(|| Error::SnapLength)
            }
            (None, Some(_)) => self.note_accepted(),
            _ => {}
        }
    }

    fn suspect(&mut self, suspicion: impl FnOnce() -> Error) {
        self.in_a_row += 1;
        self.since_complete += 1;
        if self.in_a_row <= Self::PACKETS {
            self.suspicion = Some(suspicion());
        }
    }

    /// The error to stop with now, given the images so far. A stream that is still heard is not
    /// ended by packets beside it.
    pub fn so_far(&mut self, complete: u64, lost: u64, is_silent: bool) -> Option<Error> {
        if complete > self.images.0 {
            (self.images, self.since_complete) = ((complete, lost), 0);
        }
        let is_losing = self.since_complete.min(lost - self.images.1) >= Self::IMAGES;
        let is_flooded = self.in_a_row >= Self::PACKETS && is_silent;
        // Another program's packets do not end a run that has been going well.
        let is_ours =
            |error: &mut Error| complete == 0 || !matches!(error, Error::WrongFormat { .. });
        self.suspicion.take_if(|error| (is_losing || is_flooded) && is_ours(error))
    }

    /// The error to end with, when the stream was too short for [`so_far`](Self::so_far) to tell,
    /// or when nothing in it could be used.
    pub fn at_end(
        &mut self,
        complete: u64,
        packets: &PacketCounts,
        format: &dyn Format,
    ) -> Option<Error> {
        let ours = packets.received() - packets.rejected(Reject::OtherTraffic);
        let is_used = packets.accepted() + packets.rejected(Reject::NoSlot) > 0;
        let suspicion = self.suspicion.take_if(|_| complete == 0 || self.in_a_row >= Self::PACKETS);
        let suspicion =
            suspicion.filter(|error| !is_used || !matches!(error, Error::WrongFormat { .. }));
        if suspicion.is_some() || is_used || ours == 0 {
            return suspicion;
        }
        let causes = packets.by_cause().into_iter().skip(1).filter(|(_, count)| *count > 0);
        let causes =
            Vec::from_iter(causes.map(|(name, count)| format!("{count} {name}"))).join(", ");
        let sample = self.sample.as_ref().map_or(String::new(), |sample| format!("; {sample}"));
        let hint = match packets.rejected(Reject::OtherHost) {
            0 => "",
            _ => "; --promiscuous takes frames for other hosts",
        };
        Some(Error::NoStream(format!(
            "none of the {ours} packets for the stream's port was of use as {} ({causes}){sample}{hint}",
            format.name()
        )))
    }
}
