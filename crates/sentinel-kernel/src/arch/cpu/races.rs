//! Finds a scratch word that one lane sets and another reads, with no barrier between.

use core::panic::Location;
use std::collections::HashMap;

use crate::arch::numbers::Access;

/// One access.
#[derive(Clone, Copy)]
pub struct Toucher {
    pub thread: u32,
    /// How often its warp had met.
    pub meetings: u64,
    pub place: &'static Location<'static>,
}

impl Toucher {
    fn warp(self) -> u32 {
        self.thread / 32
    }

    /// Whether no meeting of a warp lies between the two.
    fn is_beside(self, other: Self) -> bool {
        self.warp() != other.warp() || self.meetings == other.meetings
    }
}

/// The accesses since the block's last barrier.
///
/// Warps run one after another until then, and so do a warp's lanes until it meets. So two accesses
/// of each kind stand for all: the first, and the first since the running warp last met.
#[derive(Default)]
pub struct Races {
    words: HashMap<usize, [Option<[Toucher; 2]>; 2]>,
    /// The warps that made them, a bit for each.
    warps: u32,
}

impl Races {
    /// Records an access, and gives the place of an earlier one that it races with.
    pub fn note(
        &mut self,
        word: usize,
        access: Access,
        toucher: Toucher,
    ) -> Option<&'static Location<'static>> {
        self.warps |= 1 << toucher.warp();
        let [sets, gets] = self.words.entry(word).or_default();
        let (alike, unlike) = if access == Access::Set { (sets, gets) } else { (gets, sets) };
        let [_, recent] = alike.get_or_insert([toucher; 2]);
        if (recent.warp(), recent.meetings) != (toucher.warp(), toucher.meetings) {
            *recent = toucher;
        }
        let mut earlier = unlike.iter().flatten();
        let rival =
            earlier.find(|other| other.thread != toucher.thread && other.is_beside(toucher));
        rival.map(|rival| rival.place)
    }

    /// Notes that these warps have passed a barrier.
    pub fn pass_barrier(&mut self, warps: u32) {
        if self.warps & warps != 0 {
            self.words.clear();
            self.warps = 0;
        }
    }
}
