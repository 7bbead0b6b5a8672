//! The live line and the summary.

use std::fmt;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use sentinel_stream::Validation;
use sentinel_stream::pipeline::Stats;
use sentinel_stream::wire::Reject;
use serde::Serialize;

use super::output::Sent;

/// Returns to the start of a terminal's line and clears it.
const CLEAR_LINE: &str = "\r\x1b[K";

fn gbit_s(images: u64, image_bytes: usize, seconds: f64) -> f64 {
    if seconds > 0.0 { images as f64 * image_bytes as f64 * 8e-9 / seconds } else { 0.0 }
}

/// Shows rate and loss on one line of a terminal.
pub struct Meter {
    on_terminal: bool,
    image_bytes: usize,
    /// The time of the last update, and the images delivered by then.
    last: (Duration, u64),
}

impl Meter {
    const PERIOD: Duration = Duration::from_millis(500);

    pub fn new(image_bytes: usize) -> Self {
        Self { on_terminal: io::stderr().is_terminal(), image_bytes, last: (Duration::ZERO, 0) }
    }

    pub fn update(&mut self, now: Duration, stats: impl FnOnce() -> Stats) {
        let (then, delivered) = self.last;
        if !self.on_terminal || now - then < Self::PERIOD {
            return;
        }
        let stats = stats();
        self.last = (now, stats.delivered);
        _ = write!(
            io::stderr(),
            "{CLEAR_LINE}{:.2} Gbit/s, {} images, {} lost, {} kernel drops",
            gbit_s(stats.delivered - delivered, self.image_bytes, (now - then).as_secs_f64()),
            stats.delivered,
            stats.lost.total(),
            stats.kernel_drops
        );
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        if self.on_terminal {
            _ = write!(io::stderr(), "{CLEAR_LINE}");
        }
    }
}

#[derive(Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub stats: Stats,
    gbit_s: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    validation: Option<Validation>,
    #[serde(flatten)]
    sent: Sent,
}

impl Summary {
    pub fn new(
        stats: Stats,
        image_bytes: usize,
        validation: Option<Validation>,
        sent: Sent,
    ) -> Self {
        Self {
            stats,
            gbit_s: gbit_s(stats.delivered, image_bytes, stats.seconds),
            validation,
            sent,
        }
    }
}

/// The counters that are not zero, as ` (3 late, 1 duplicate)`.
fn causes(counters: &[(&str, u64)]) -> String {
    let named: Vec<_> = counters
        .iter()
        .filter(|(_, count)| *count > 0)
        .map(|(name, count)| format!("{count} {name}"))
        .collect();
    if named.is_empty() { String::new() } else { format!(" ({})", named.join(", ")) }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Stats {
            packets, kernel_drops, wasted_packets, delivered, lost, restarts, seconds, ..
        } = self.stats;
        let (received, accepted) = (packets.received(), packets.accepted());
        let incomplete = causes(&[("incomplete", self.stats.incomplete)]);
        let (no_pixels, mut rejected) = (packets.rejected(Reject::NoPixels), packets.by_cause());
        rejected[Reject::NoPixels as usize].1 = 0;
        let trailers =
            if no_pixels > 0 { format!(", {no_pixels} with no pixels") } else { String::new() };
        let repeated = match self.stats.repeated {
            0 => String::new(),
            count => format!(", {count} repeated"),
        };
        writeln!(
            f,
            "images   {delivered} delivered{incomplete}, {} lost{}{repeated}",
            lost.total(),
            causes(&lost.by_cause())
        )?;
        writeln!(
            f,
            "packets  {received} received: {} in delivered images, {wasted_packets} in lost ones{trailers}, {} rejected{}",
            accepted - wasted_packets,
            received - accepted - no_pixels,
            causes(&rejected)
        )?;
        writeln!(f, "kernel   {kernel_drops} packets dropped")?;
        if restarts > 0 {
            writeln!(f, "source   {restarts} restarts")?;
        }
        if let Some(Validation { checked, corrupt }) = self.validation {
            writeln!(f, "pattern  {checked} checked, {corrupt} corrupt")?;
        }
        if let Some(written) = self.sent.written {
            writeln!(f, "output   {written} images written")?;
        }
        if let Some(egress) = &self.sent.egress {
            writeln!(f, "egress   {}", egress.to_string().replace('\n', "\n         "))?;
        }
        write!(f, "rate     {:.2} Gbit/s over {seconds:.3} s", self.gbit_s)
    }
}
