//! Copies a command's slices into its queue's arena, and makes room for its result.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use sentinel_kernel::internal::Addresses;
use sentinel_kernel::wire::{Control, DATA_ALIGN, Kind, OUTBOX_BYTES, OUTBOX_LANES, WARP};
use sentinel_kernel::{Command, MAX_DATA_BYTES};

use crate::error::{Error, Result};
use crate::state::{Arena, QueueState, ResultShape};

/// A lane sends about this much of a tagged result in the time that a release takes.
const TAGGED_BYTES_A_LANE: usize = 256;

/// The producer's side of a queue's two arenas.
pub struct Arenas {
    slices: Arena,
    results: Arena,
    lanes: u32,
}

/// The lines that one command will use.
#[derive(Default)]
pub struct Placed {
    pub addresses: Addresses,
    slices: Range<u64>,
    result: Range<u64>,
    pub first_result_line: usize,
    pub shape: ResultShape,
}

impl Arenas {
    /// The queue's earlier commands must have completed.
    pub fn new(queue: &QueueState, lanes: u32) -> Self {
        let [slices, results] = [queue.slice_lines, queue.results.len()].map(Arena::new);
        Self { slices, results, lanes }
    }

    /// Fills the lines of the next command, once `wait_for` has seen their last users complete.
    #[inline(always)]
    pub fn place<'a, C: Command<'a>>(
        &mut self,
        queue: &QueueState,
        command: &C,
        control: Control,
        wait_for: impl Fn(u64) -> Result<()>,
    ) -> Result<Placed> {
        let mut placed = Placed::default();
        if C::SLICES > 0 {
            let (mut bytes, mut lines) = (0usize, 0usize);
            command.slices(&mut |slice| {
                bytes = bytes.saturating_add(slice.len());
                lines = lines.saturating_add(slice.len().div_ceil(DATA_ALIGN));
            });
            check("slices", bytes, lines, &self.slices)?;
            placed.slices = self.slices.find(lines, |_| false).expect("no line is held");
            self.slices.reclaim(&placed.slices, &wait_for)?;
            let mut offset = self.slices.indices(&placed.slices).start * DATA_ALIGN;
            placed.addresses.slices = queue.slices.device + offset as u64;
            command.slices(&mut |slice| {
                let to = (queue.slices.host as usize + offset) as *mut u8;
                // SAFETY: within the lines that were counted above, which no command is reading.
                unsafe { ptr::copy_nonoverlapping(slice.as_ptr(), to, slice.len()) };
                offset += slice.len().next_multiple_of(DATA_ALIGN);
            });
        }
        if let Some(result) = command.result() {
            let is_tagged = (1..=self.most_tagged(control)).contains(&result.bytes);
            placed.shape = ResultShape { bytes: result.bytes, is_tagged };
            check("result", result.bytes, placed.shape.lines(), &self.results)?;
            let found = self.results.find(placed.shape.lines(), |line| queue.results.is_held(line));
            placed.result = found.ok_or(Error::TooManyResults)?;
            self.results.reclaim(&placed.result, &wait_for)?;
            placed.first_result_line = self.results.indices(&placed.result).start;
            // SAFETY: no response holds the lines, and their last command has completed.
            placed.addresses.result =
                unsafe { queue.results.clear(placed.first_result_line, placed.shape) };
        }
        Ok(placed)
    }

    /// Notes that the command was sent, and ends at `position`.
    #[inline(always)]
    pub fn commit(&mut self, placed: &Placed, position: u64) {
        self.slices.commit(placed.slices.clone(), position);
        self.results.commit(placed.result.clone(), position);
    }

    /// The longest result of such a command that can be tagged, and is quicker so.
    #[inline(always)]
    fn most_tagged(&self, control: Control) -> usize {
        let lanes = match control.kind() {
            // A block has one outbox.
            _ if control.has(Control::WAVE) || self.lanes > OUTBOX_LANES => 0,
            Kind::Thread => 1,
            Kind::Warp => WARP,
            Kind::Block => self.lanes,
            Kind::Grid | Kind::Wait => 0,
        };
        OUTBOX_BYTES.min(lanes as usize * TAGGED_BYTES_A_LANE)
    }
}

#[inline(always)]
fn check(what: &str, bytes: usize, lines: usize, arena: &Arena) -> Result<()> {
    if bytes <= MAX_DATA_BYTES && lines <= arena.lines() {
        return Ok(());
    }
    Err(Error::Invalid(if bytes > MAX_DATA_BYTES {
        format!(
            "a command's {what} may take at most {MAX_DATA_BYTES} bytes, not {bytes}: use a buffer"
        )
    } else {
        format!("the ring has no room for a command's {what} of {bytes} bytes: raise the capacity")
    }))
}
