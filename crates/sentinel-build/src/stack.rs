//! Guards the stack where the driver cannot size it.
//!
//! The driver adds up a kernel's frames, but not through recursion or a call by pointer, and an
//! overflow kills the CUDA context. So each function that could recur first calls the dispatcher's
//! check, and each kernel that reaches such calls tells the host how much to reserve.

use std::collections::{BTreeMap, BTreeSet};

const CHECK: &str = "sentinel_check_stack";
/// For saved and spilled registers, which PTX does not show, and for the driver's own `vprintf`.
const HIDDEN_BYTES: usize = 2048;

/// `ptx`, with the checks. A kernel that needs them starts with `// sentinel: stack KIND BYTES`, where
/// the kind is `recursive` or `indirect`, and the bytes may be used between two checks.
pub(crate) fn guard(ptx: &str) -> String {
    let module = Module::parse(ptx);
    let mut insertions = BTreeMap::new();
    for (&name, function) in &module.functions {
        if function.is_kernel {
            insertions.extend(module.demand(name).map(|note| (function.start, note)));
        } else if module.callees([name], Calls::Any).contains(name) {
            insertions.insert(function.start, format!("\tcall.uni {CHECK}, ();\n"));
        }
    }
    let mut lines: Vec<_> = ptx.split_inclusive('\n').map(str::to_owned).collect();
    if !insertions.is_empty() {
        lines[module.first_function].insert_str(0, &format!(".visible .func {CHECK}();\n"));
    }
    insertions.into_iter().for_each(|(line, text)| lines[line] += &text);
    lines.concat()
}

#[derive(Clone, Copy, PartialEq)]
enum Calls {
    ByName,
    Any,
}

#[derive(Default)]
struct Function<'a> {
    is_kernel: bool,
    /// The line of its opening brace.
    start: usize,
    /// Its locals.
    frame_bytes: usize,
    /// The words of its calls, among which are the functions that it names.
    calls: BTreeSet<&'a str>,
    calls_by_pointer: bool,
}

#[derive(Default)]
struct Module<'a> {
    functions: BTreeMap<&'a str, Function<'a>>,
    /// The functions whose address is taken.
    pointed_to: BTreeSet<&'a str>,
    /// The line where the first is defined.
    first_function: usize,
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| !c.is_alphanumeric() && !"_$.%".contains(c))
        .filter(|word| !word.is_empty())
}

impl<'a> Module<'a> {
    fn parse(ptx: &'a str) -> Self {
        let (mut module, mut heading, mut open) = (Self::default(), (0, ""), None);
        for (index, line) in ptx.lines().enumerate() {
            let line = line.split("//").next().unwrap_or_default();
            let has = |wanted: &str| words(line).any(|word| word == wanted);
            match (line, &mut open) {
                ("{", None) => {
                    if module.functions.is_empty() {
                        module.first_function = heading.0;
                    }
                    let is_kernel = heading.1.contains(".entry");
                    open = Some(Function { is_kernel, start: index, ..Function::default() });
                }
                ("}", Some(_)) => {
                    let name = words(heading.1).last().unwrap_or_default();
                    module.functions.extend(open.take().map(|function| (name, function)));
                }
                (_, None) if has(".func") || has(".entry") => heading = (index, line),
                (_, Some(function)) if has(".callprototype") => function.calls_by_pointer = true,
                (_, Some(function)) if has("call") || has("call.uni") => {
                    function.calls.extend(words(line));
                }
                (_, Some(function)) if has(".local") => {
                    let bytes = words(line).last().and_then(|bytes| bytes.parse().ok());
                    function.frame_bytes += bytes.unwrap_or(0);
                }
                _ => module.pointed_to.extend(words(line)),
            }
        }
        module.pointed_to.retain(|word| module.functions.contains_key(word));
        module
    }

    /// The functions that `callers` can reach by one call or more.
    fn callees(&self, callers: impl IntoIterator<Item = &'a str>, how: Calls) -> BTreeSet<&'a str> {
        let (mut reached, mut callers) = (BTreeSet::new(), Vec::from_iter(callers));
        while let Some(caller) = callers.pop().map(|name| &self.functions[name]) {
            let by_pointer = how == Calls::Any && caller.calls_by_pointer;
            let callees = caller.calls.iter().chain(self.pointed_to.iter().filter(|_| by_pointer));
            let is_new = |name: &&str| self.functions.contains_key(name) && !reached.contains(name);
            let new: Vec<_> = callees.copied().filter(is_new).collect();
            reached.extend(&new);
            callers.extend(new);
        }
        reached
    }

    /// What a kernel must tell the host, if anything.
    fn demand(&self, kernel: &'a str) -> Option<String> {
        let reached = self.callees([kernel], Calls::Any);
        let recurs = |name: &&'a str| self.callees([*name], Calls::ByName).contains(name);
        let calls_by_pointer = |name: &&str| self.functions[name].calls_by_pointer;
        let kind = if reached.iter().any(recurs) {
            "recursive"
        } else {
            reached.iter().chain([&kernel]).any(calls_by_pointer).then_some("indirect")?
        };
        // Between two checks, no function is entered twice.
        let frames: usize = reached.iter().map(|name| self.functions[name].frame_bytes).sum();
        Some(format!("\t// sentinel: stack {kind} {}\n", frames + HIDDEN_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn function(heading: &str, body: &str) -> String {
        format!("{heading}(\n\t.param .b64 p\n)\n{{\n{body}\n\tret;\n}}\n")
    }

    fn starts_with(ptx: &str, name: &str, text: &str) -> bool {
        ptx.contains(&format!(" {name}(\n\t.param .b64 p\n)\n{{\n\t{text}"))
    }

    #[test]
    fn only_functions_that_can_recur_are_checked() {
        let ptx = guard(
            &[
                function(".func leaf", "\t.local .align 8 .b8 \t__local_depot0[100];"),
                function(".func  (.param .b32 r) even", "\tcall.uni (r), odd, (p);"),
                function(".func odd", "\tcall.uni (r), even, (p);\n\tcall.uni leaf, ();"),
                function(".visible .entry deep", "\tcall.uni odd, ();"),
                function(".visible .entry flat", "\tcall.uni leaf, (); // odd"),
            ]
            .concat(),
        );
        assert!(["even", "odd"].iter().all(|name| starts_with(
            &ptx,
            name,
            "call.uni sentinel_check"
        )));
        assert!(starts_with(&ptx, "deep", "// sentinel: stack recursive 2148"));
        assert!(starts_with(&ptx, "leaf", ".local") && starts_with(&ptx, "flat", "call.uni leaf"));
    }

    #[test]
    fn a_call_by_pointer_may_reach_any_function_in_a_table() {
        let by_pointer = "\tp: .callprototype ()_ ();\n\tcall %rd1, (), p;";
        let ptx = guard(
            &[
                ".global .u64 vtable[2] = {0, method};\n".to_owned(),
                function(".func method", by_pointer),
                function(".func caller", by_pointer),
                function(".visible .entry kernel", "\tcall.uni caller, ();"),
            ]
            .concat(),
        );
        assert!(starts_with(&ptx, "method", "call.uni sentinel_check"));
        assert!(starts_with(&ptx, "caller", "p:"));
        assert!(starts_with(&ptx, "kernel", "// sentinel: stack indirect 2048"));
    }
}
