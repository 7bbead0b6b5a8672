//! Finds one turn of a marked loop.

use std::collections::{HashMap, HashSet, VecDeque};

use super::instruction::{Instruction, Kind};

/// A longer turn would gain little for the code that it adds.
const LONGEST: usize = 64;
/// How many lines are searched for the loop after a mark.
const SEARCHED: usize = 200;

/// A module's lines, without comments.
pub(super) struct Code<'a> {
    lines: Vec<&'a str>,
    labels: HashMap<&'a str, usize>,
}

impl<'a> Code<'a> {
    pub fn new(ptx: &'a str) -> Self {
        let bare = |line: &'a str| line.split("//").next().unwrap_or_default().trim();
        let lines: Vec<_> = ptx.lines().map(bare).collect();
        let label = |(at, line): (usize, &&'a str)| Some((line.strip_suffix(':')?, at));
        Self { labels: lines.iter().enumerate().filter_map(label).collect(), lines }
    }

    /// The first simple loop that follows the line `mark`: its label's line, and a turn that ends
    /// with a test.
    pub fn loop_after(&self, mark: usize) -> Option<(usize, Vec<Instruction<'a>>)> {
        let (mut lines, mut seen) = (VecDeque::from([mark]), HashSet::new());
        while let Some(line) = lines.pop_front().filter(|_| seen.len() < SEARCHED) {
            let is_label = self.lines.get(line)?.ends_with(':');
            if let Some(mut turn) = is_label.then(|| self.cycle(line)).flatten() {
                let last = turn.iter().rposition(|step| matches!(step.kind, Kind::Test { .. }))?;
                turn.rotate_left(last + 1);
                return Some((line, turn));
            }
            let next = self.successors(line).unwrap_or(vec![(line + 1, None)]);
            lines.extend(next.into_iter().map(|(line, _)| line).filter(|&line| seen.insert(line)));
        }
        None
    }

    /// The shortest way from the line `start` back to it.
    fn cycle(&self, start: usize) -> Option<Vec<Instruction<'a>>> {
        let (mut ways, mut seen) = (VecDeque::from([(start, Vec::new())]), HashSet::new());
        while let Some((line, way)) = ways.pop_front() {
            for (next, instruction) in self.successors(line).unwrap_or_default() {
                let way = [&way, instruction.as_slice()].concat();
                if next == start {
                    return Some(way);
                }
                if way.len() < LONGEST && seen.insert(next) {
                    ways.push_back((next, way));
                }
            }
        }
        None
    }

    /// The lines that can follow a line, each with what is done on the way there. `None` if a batch
    /// cannot hold it.
    fn successors(&self, line: usize) -> Option<Vec<(usize, Option<Instruction<'a>>)>> {
        let text = *self.lines.get(line)?;
        let target = |label: &str| self.labels.get(label.strip_suffix(';')?).copied();
        Some(match text.split_whitespace().collect::<Vec<_>>()[..] {
            [] => vec![(line + 1, None)],
            [label] if label.ends_with(':') => vec![(line + 1, None)],
            ["bra.uni" | "bra", label] => vec![(target(label)?, None)],
            [guard, "bra", label] => {
                let (predicate, jumps) =
                    (guard.trim_start_matches(['@', '!']), !guard.contains('!'));
                let way = |next, stays, exit| {
                    let kind = Kind::Test { predicate, stays, exit };
                    (next, Some(Instruction { line, text, kind }))
                };
                vec![way(target(label)?, jumps, line + 1), way(line + 1, !jumps, target(label)?)]
            }
            _ => vec![(line + 1, Some(Instruction::parse(line, text)?))],
        })
    }
}
