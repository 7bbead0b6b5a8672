//! Checks that a table's two builds, the host's and the GPU's, made the same of its source.

use std::any::type_name;
use std::collections::HashSet;

use sentinel_kernel::Table;

use crate::error::{Error, Result};

/// Fails unless the table's PTX has a kernel that decodes commands as this program encodes them.
pub fn check<T: Table>() -> Result<()> {
    compare(type_name::<T>(), T::PTX, T::ENTRY, T::FACTS).map_err(Error::Unsupported)
}

fn compare(table: &str, ptx: &str, entry: &str, facts: &[(&str, u64)]) -> Result<(), String> {
    if ptx.is_empty() {
        return Err("the handler crate was built without its PTX: build it again without SENTINEL_SKIP_PTX, or choose the CPU backend".into());
    }
    let prefix = format!("// {entry}: ");
    let on_gpu: Vec<(&str, u64)> = ptx
        .lines()
        .filter_map(|line| line.trim().strip_prefix(&prefix)?.rsplit_once(" = "))
        .filter_map(|(subject, value)| Some((subject, value.parse().ok()?)))
        .collect();
    if on_gpu.first() != facts.first() {
        return Err(format!(
            "the table `{table}` has no PTX of its own: declare it in the crate's library, under no `cfg` that the GPU build lacks, or choose the CPU backend"
        ));
    }
    let [ours, theirs] = [facts, &on_gpu].map(|facts| facts.iter().collect::<HashSet<_>>());
    let is_disputed = |fact: &_| !ours.contains(fact) || !theirs.contains(fact);
    match facts.iter().chain(&on_gpu).find(is_disputed) {
        None => Ok(()),
        Some((subject, _)) => Err(format!(
            "the host's and the GPU's builds of the table `{table}` differ in {subject}: make that depend on no `cfg`, such as `debug_assertions` or the target"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PTX: &str =
        "\t// k: place = 1\n\t// k: a = 2\n\t// k: b = 18446744073709551615\n// k2: c = 4";

    #[test]
    fn names_what_either_side_lacks_or_has_otherwise() {
        let (place, a, b) = (("place", 1), ("a", 2), ("b", u64::MAX));
        assert_eq!(compare("T", PTX, "k", &[place, a, b]), Ok(()));
        for (entry, facts, text) in [
            ("k", &[place, ("a", 3), b][..], "differ in a:"),
            ("k", &[place, a], "differ in b:"),
            ("k", &[place, a, b, ("c", 4)], "differ in c:"),
            ("k", &[("place", 0), a, b], "no PTX of its own"),
            ("j", &[place, a, b], "no PTX of its own"),
        ] {
            let error = compare("T", PTX, entry, facts).unwrap_err();
            assert!(error.contains(text), "{error}");
        }
    }
}
