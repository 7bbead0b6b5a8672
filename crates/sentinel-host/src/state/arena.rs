//! Hands out the lines of a circular arena, each until its command has completed.

use std::collections::VecDeque;
use std::ops::Range;

/// Lines are counted from the start and never wrap, as positions do.
pub struct Arena {
    lines: u64,
    head: u64,
    /// The first line of each command that may be pending, and the position after it. Oldest first.
    uses: VecDeque<(u64, u64)>,
}

impl Arena {
    /// `lines` is 0 or a power of two.
    pub fn new(lines: usize) -> Self {
        Self { lines: lines as u64, head: 0, uses: VecDeque::with_capacity(lines) }
    }

    pub fn lines(&self) -> usize {
        self.lines as usize
    }

    /// Where some lines lie in the arena.
    #[inline(always)]
    pub fn indices(&self, lines: &Range<u64>) -> Range<usize> {
        let first = (lines.start & (self.lines - 1)) as usize;
        first..first + (lines.end - lines.start) as usize
    }

    /// The next `count` lines in a row of which none `is_held`, if the arena has such.
    #[inline(always)]
    pub fn find(&self, count: usize, is_held: impl Fn(usize) -> bool) -> Option<Range<u64>> {
        let mut start = self.head;
        while start <= self.head + self.lines {
            let lines = start..start + count as u64;
            let mut indices = self.indices(&lines);
            start += match indices.end > self.lines() {
                true => (self.lines() - indices.start) as u64,
                false => match indices.rposition(&is_held) {
                    Some(held) => held as u64 + 1,
                    None => return Some(lines),
                },
            };
        }
        None
    }

    /// Makes `lines` ready for use, by waiting for the position of their last user.
    #[inline(always)]
    pub fn reclaim<E>(
        &mut self,
        lines: &Range<u64>,
        wait_for: impl FnOnce(u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let lapped = self.uses.iter().take_while(|(first, _)| first + self.lines < lines.end);
        if let Some((last, &(_, position))) = lapped.enumerate().last() {
            wait_for(position)?;
            self.uses.drain(..=last);
        }
        Ok(())
    }

    /// Notes that the command which ends at `position` has `lines`, which were reclaimed.
    #[inline(always)]
    pub fn commit(&mut self, lines: Range<u64>, position: u64) {
        if !lines.is_empty() {
            self.head = lines.end;
            self.uses.push_back((lines.start, position));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_line_is_given_while_it_is_held_or_its_command_is_pending() {
        let (mut random, mut arena) = (fastrand::Rng::with_seed(1), Arena::new(32));
        let (mut users, mut held, mut completed) = ([0; 32], [false; 32], 0);
        let room = arena.uses.capacity();
        for position in 1..20_000 {
            let count = if random.bool() { 1 } else { random.usize(..=32) };
            let fits = count == 0 || held.windows(count).any(|lines| !lines.contains(&true));
            let found = arena.find(count, |line| held[line]);
            assert_eq!(found.is_some(), fits, "{count} of {held:?}");
            if let Some(lines) = found {
                let wait_for = |position| {
                    completed = position;
                    Ok::<_, ()>(())
                };
                arena.reclaim(&lines, wait_for).unwrap();
                for line in arena.indices(&lines) {
                    assert!(!held[line] && users[line] <= completed);
                    (users[line], held[line]) = (position, random.u8(..) < 20);
                }
                arena.commit(lines, position);
            }
            held[random.usize(..32)] = false;
        }
        assert_eq!(arena.uses.capacity(), room);
    }
}
