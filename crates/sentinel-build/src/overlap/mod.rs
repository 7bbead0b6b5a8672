//! Starts the loads of several turns of a loop at once, in the loops that the kernel's iterators mark.
//!
//! Neither LLVM nor `ptxas` moves a load above a bounds check or a store, so a plain loop would wait
//! for memory in every turn. After a turn's loads, this inserts a *batch*. If the next few turns will
//! pass all their tests, and read nothing that is written meanwhile, it starts their loads and then
//! runs them. If not, the loop goes on as it was.
//!
//! Both conditions are checked as the code runs, so a mark promises nothing: the loop gives the same
//! results whatever aliases or panics. One that branches on what it loads gets no batch.

mod batch;
mod forecast;
mod instruction;
#[cfg(test)]
mod tests;
mod turn;

use std::collections::{BTreeSet, HashMap};

use batch::Batch;
use turn::Code;

const MARK: &str = "// sentinel: overlap loads";

/// `ptx`, with a batch in each marked loop that can have one.
pub(crate) fn loads(ptx: &str) -> String {
    let (code, mut insertions) = (Code::new(ptx), HashMap::<_, BTreeSet<_>>::new());
    let marks = ptx.lines().enumerate().filter(|(_, text)| text.trim() == MARK);
    let mut taken = BTreeSet::new();
    for (label, turn) in marks.filter_map(|(mark, _)| code.loop_after(mark)) {
        // The tests that `ptxas` puts around an unrolled loop would cost a short one 100 cycles.
        insertions.entry(label + 1).or_default().insert("\t.pragma \"nounroll\";\n".to_owned());
        // A loop over two iterators has two marks.
        let is_new = turn.iter().all(|instruction| taken.insert(instruction.line));
        for (line, text) in Batch::new(turn).filter(|_| is_new).iter().flat_map(Batch::insertions) {
            insertions.entry(line).or_default().insert(text);
        }
    }
    let before = |line| insertions.get(&line).into_iter().flatten().map(String::as_str);
    ptx.lines().enumerate().flat_map(|(line, text)| before(line).chain([text, "\n"])).collect()
}
