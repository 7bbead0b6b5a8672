//! Cutting a crate's PTX down to the kernels of one bus.

/// `ptx` without its kernels other than `entries`.
///
/// A crate's PTX has a kernel for each table of its own and of its dependencies, and the driver
/// takes about a second to compile each.
pub fn keep_only(ptx: &str, entries: &[&str]) -> String {
    let (mut skipping, mut depth) = (false, 0);
    let is_kept = |line: &&str| {
        if let Some(kernel) = line.strip_prefix(".visible .entry ") {
            skipping = !entries.contains(&kernel.split('(').next().unwrap_or_default());
        }
        if !skipping {
            return true;
        }
        let code = line.split("//").next().unwrap_or_default();
        let (opened, closed) = (code.matches('{').count(), code.matches('}').count());
        depth = depth + opened - closed;
        skipping = depth > 0 || closed == 0;
        false
    };
    ptx.split_inclusive('\n').filter(is_kept).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drops_other_kernels_and_nothing_else() {
        let kernel = |name| {
            format!(
                ".visible .entry {name}(\n.param .u64 p\n)\n{{\n{{ // }}\nld.v2.u32 {{a, b}}, [p];\n}}\nret;\n}}\n"
            )
        };
        let (data, function) = (".global .b8 text[2] = {1, 2};\n", ".func f()\n{\nret;\n}\n");
        let all =
            [data, &kernel("ours_too"), function, &kernel("ours"), &kernel("theirs")].concat();
        assert_eq!(keep_only(&all, &["ours"]), [data, function, &kernel("ours")].concat());
    }
}
