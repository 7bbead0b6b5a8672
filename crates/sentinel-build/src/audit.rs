//! Refuses code that would fail to load on a GPU, or do something else there than on the host.

use rustc_demangle::demangle;

use crate::error::{Error, Result};

/// The functions that the driver supplies.
const BUILT_IN: [&str; 2] = ["vprintf", "cudaGraphSetConditional"];
const ORDERINGS: [&str; 4] = ["relaxed", "acquire", "release", "acq_rel"];

/// Checks LLVM's code for what cannot be told from the PTX.
pub(crate) fn check_ir(ir: &str) -> Result<()> {
    let mut function = "";
    for line in ir.lines() {
        let mut words = line.split_whitespace();
        match words.next() {
            Some("define") => function = line,
            Some(name) if name.starts_with('%') && words.nth(1) == Some("frem") => {
                return Err(Error::FloatRemainder(first_symbol(function)));
            }
            Some(name) if name.starts_with('@') && is_writable(words) => {
                return Err(Error::WritableStatic(first_symbol(line)));
            }
            _ => {}
        }
    }
    Ok(())
}

/// `external` ones are not defined here, and `appending` ones are LLVM's own lists.
fn is_writable<'a>(mut definition: impl Iterator<Item = &'a str>) -> bool {
    let kinds = ["global", "constant", "alias", "external", "appending"];
    definition.find(|word| kinds.contains(word)) == Some("global")
}

/// The Rust path of the first `@symbol`.
fn first_symbol(line: &str) -> String {
    let (_, rest) = line.split_once('@').unwrap_or_default();
    let symbol = rest.split([' ', '(']).next().unwrap_or_default();
    format!("{:#}", demangle(symbol.trim_matches('"')))
}

pub(crate) fn check(ptx: &str) -> Result<()> {
    let code = ptx.lines().filter_map(|line| line.split("//").next());
    for statement in code.flat_map(|line| line.split([';', '{'])) {
        if let Some(symbol) = imported_symbol(statement).filter(|symbol| !BUILT_IN.contains(symbol))
        {
            return Err(Error::Unresolved(symbol.to_owned()));
        }
        if let Some(instruction) = unordered_atomic(statement) {
            return Err(Error::UnorderedAtomic(instruction.to_owned()));
        }
    }
    Ok(())
}

fn imported_symbol(statement: &str) -> Option<&str> {
    let declaration = statement.trim_start().strip_prefix(".extern")?.trim_start();
    // This is how shared memory that is sized at launch is declared.
    if declaration.starts_with(".shared") {
        return None;
    }
    // The name is the first word that is not a directive, an alignment or the return value.
    declaration
        .split([' ', '\t', '(', ')', '['])
        .filter(|word| word.starts_with(|c: char| c.is_alphabetic() || c == '_' || c == '$'))
        .find(|word| !word.starts_with("func_retval"))
}

fn unordered_atomic(statement: &str) -> Option<&str> {
    let instruction = statement.split_whitespace().find(|word| !word.starts_with('@'))?;
    let mut parts = instruction.split('.');
    let atomic = matches!(parts.next(), Some("atom" | "red"));
    (atomic && !parts.any(|part| ORDERINGS.contains(&part))).then_some(instruction)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accepts_what_the_dispatcher_emits() {
        for ptx in [
            ".extern .func  (.param .b32 func_retval0) vprintf\n(\n.param .b64 vprintf_param_0\n)\n;",
            ".extern .shared .align 16 .b8 pool[];",
            "\tatom.relaxed.gpu.global.add.u32 %r1, [%rd1], 1;",
            "{ .reg .pred p; @p red.release.cta.shared.or.b32 [%r1], 1; }",
            "\tbarrier.sync 1, %r1; // atom.add",
        ] {
            assert!(check(ptx).is_ok(), "{ptx}");
        }
    }

    #[test]
    fn names_unresolved_symbols() {
        for (ptx, name) in [
            (".extern .func  (.param .align 16 .b8 func_retval0[16]) __udivti3\n(", "__udivti3"),
            (".extern .func abort()", "abort"),
            (".extern .global .align 4 .b8 errno[4];", "errno"),
        ] {
            assert!(
                matches!(check(ptx), Err(Error::Unresolved(symbol)) if symbol == name),
                "{ptx}"
            );
        }
    }

    #[test]
    fn names_unordered_atomics() {
        for (ptx, name) in [
            ("\tatom.global.add.u32 \t%r1, [%rd1], 1;", "atom.global.add.u32"),
            ("@!%p1 red.sys.add.u64 [%rd1], 1;", "red.sys.add.u64"),
        ] {
            assert!(matches!(check(ptx), Err(Error::UnorderedAtomic(op)) if op == name), "{ptx}");
        }
    }
}
