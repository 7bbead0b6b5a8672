//! Spares brief handlers the dispatcher's look at the clock.
//!
//! After each thread command the dispatcher checks whether it is time to park, which is a third of
//! the cost of a tiny one. A handler with no loop, no call and few loads cannot be slow, so for it
//! the check after each batch is enough. Only the compiled code shows which handlers those are.

use std::collections::{HashMap, HashSet};

/// The dispatcher leaves this comment before a handler, and the next on the clock read after it.
const START: &str = "// sentinel: handler";
const CLOCK: &str = "%globaltimer; // sentinel: after handler";
/// A load from pinned memory takes over a microsecond, and a batch has some 300 commands.
const MOST_LOADS: usize = 4;

/// The lines on all of a handler's paths together. A loop has paths without end.
const MOST_LINES: usize = 500;
/// The dispatcher's function that records a handler's error.
const RECORD: &str = "8dispatch7meeting6record";

/// `ptx`, with the clock reading 0 after each brief handler.
pub(crate) fn skip_clocks(ptx: &str) -> String {
    let flow = Flow::of(ptx);
    let lines = flow.lines.iter().enumerate().map(|(index, line)| {
        if line.contains(CLOCK) && flow.is_brief_before(index) {
            line.replace(CLOCK, "0; // sentinel: after a brief handler") + "\n"
        } else {
            format!("{line}\n")
        }
    });
    lines.collect()
}

struct Flow<'a> {
    lines: Vec<&'a str>,
    /// The lines that name each label, other than its own.
    mentions: HashMap<&'a str, Vec<usize>>,
}

/// The words of a line, without its comment.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let code = line.split("//").next().unwrap_or_default();
    code.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty())
}

impl<'a> Flow<'a> {
    fn of(ptx: &'a str) -> Self {
        let (lines, mut mentions) = (ptx.lines().collect::<Vec<_>>(), HashMap::<_, Vec<_>>::new());
        for (index, line) in lines.iter().enumerate() {
            for label in words(line).filter(|word| word.starts_with('$') && !word.ends_with(':')) {
                mentions.entry(label).or_default().push(index);
            }
        }
        Self { lines, mentions }
    }

    /// Follows every path to the clock at `index` backwards, to see that it soon comes to a start.
    fn is_brief_before(&self, index: usize) -> bool {
        let (mut paths, mut loads) = (vec![index], HashSet::new());
        for _ in 0..MOST_LINES {
            let Some(index) = paths.pop() else {
                return loads.len() <= MOST_LOADS;
            };
            let line = self.lines[index];
            if line.contains(START) {
                continue;
            }
            for word in words(line) {
                if word.starts_with("call") && !line.contains(RECORD) || word == ".branchtargets" {
                    return false;
                } else if (word.starts_with("ld.") || word.starts_with("atom."))
                    && !word.contains(".shared")
                {
                    loads.insert(index);
                } else if let Some(jumps) =
                    word.strip_suffix(':').and_then(|label| self.mentions.get(label))
                {
                    paths.extend(jumps);
                }
            }
            let Some(previous) = index.checked_sub(1) else {
                return false;
            };
            if !matches!(
                words(self.lines[previous]).next(),
                Some("bra" | "bra.uni" | "exit" | "ret" | "trap")
            ) {
                paths.push(previous);
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keeps_clock(body: &str) -> bool {
        skip_clocks(&format!("{START}\n{body}\nmov.u64 %rd1, {CLOCK}")).contains("%globaltimer")
    }

    #[test]
    fn only_a_handler_that_cannot_be_slow_loses_its_clock() {
        assert!(!keeps_clock(
            "@%p1 bra $L__cold;\nld.b32 %r1, [%rd2]; // note: fine\nst.b32 [%rd2], %r1;"
        ));
        assert!(!keeps_clock("@%p1 bra $L__on;\ncall.uni panic, ();\nexit;\n$L__on:"));
        assert!(keeps_clock("$L__loop:\n@%p1 bra $L__loop;"));
        assert!(keeps_clock("call.uni slow, ();"));
        assert!(keeps_clock(&"ld.b32 %r1, [%rd2];\n".repeat(MOST_LOADS + 1)));
    }

    #[test]
    fn a_clock_that_another_path_reaches_is_kept() {
        let ptx =
            format!("{START}\n$L__in:\nmov.u64 %rd1, {CLOCK}\ncall.uni slow, ();\nbra.uni $L__in;");
        assert!(skip_clocks(&ptx).contains("%globaltimer"));
    }
}
