//! Gives a value to each register that LLVM leaves undefined, such as the inside of a `None`.
//!
//! PTX has no undefined value, so `ptxas` would keep whatever the register last held, all the way
//! round the dispatcher's loop. A few handlers with iterators then spill a kilobyte a lane.

/// How the other comments of LLVM's verbose output start.
const CHATTER: [&str; 7] = ["%", "@", "-- ", "=>", "in Loop:", "Parent Loop", "Child Loop"];

/// LLVM's verbose `ptx`, with a `mov` for each `implicit-def` comment and without the others.
pub(crate) fn define(ptx: &str) -> String {
    let mut defined = String::with_capacity(ptx.len());
    for line in ptx.lines() {
        let (code, comment) = line.split_once("// ").unwrap_or((line, ""));
        if let Some(register) = comment.strip_prefix("implicit-def: ") {
            defined += &zero(register).unwrap_or_default();
        } else if !CHATTER.iter().any(|start| comment.trim_start().starts_with(start)) {
            defined.extend([line, "\n"]);
        } else if !code.trim().is_empty() {
            defined.extend([code.trim_end(), "\n"]);
        }
    }
    defined
}

fn zero(register: &str) -> Option<String> {
    let kind = match register.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "%p" => "pred",
        "%rs" => "b16",
        "%r" => "b32",
        "%rd" => "b64",
        _ => return None,
    };
    Some(format!("\tmov.{kind} \t{register}, 0;\n"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn undefined_registers_are_zeroed_and_only_llvms_own_comments_go() {
        let verbose = ".entry a()   // @a\n{\n// %bb.0:\n   // implicit-def: %rd7\n$L1:  //   in Loop: x\n\tmov.u32 %r1, 1; // sentinel: strict\n   // -- End function\n}\n";
        let plain =
            ".entry a()\n{\n\tmov.b64 \t%rd7, 0;\n$L1:\n\tmov.u32 %r1, 1; // sentinel: strict\n}\n";
        assert_eq!(super::define(verbose), plain);
    }
}
