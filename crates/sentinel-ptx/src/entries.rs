//! Cutting a crate's PTX down to the kernels of one bus.

const ENTRY: &str = ".visible .entry ";

fn kernels(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.lines().filter_map(|line| line.strip_prefix(ENTRY)?.split('(').next())
}

/// The kernels that are tables' dispatchers. Each has comments that start with its name.
pub fn tables(ptx: &str) -> impl Iterator<Item = &str> {
    kernels(ptx).filter(|kernel| ptx.contains(&format!("// {kernel}: ")))
}

/// `ptx` without its kernels other than the table `entry` and Sentinel's helpers.
///
/// A crate's PTX has a kernel for each table of its own and of its dependencies, and the driver
/// takes about a second to compile each.
pub fn keep_only(ptx: &str, entry: &str) -> String {
    let others: Vec<_> = tables(ptx).filter(|&table| table != entry).collect();
    let (mut skipping, mut depth) = (false, 0);
    let is_kept = |line: &&str| {
        if let Some(kernel) = line.strip_prefix(ENTRY) {
            let name = kernel.split('(').next().unwrap_or_default();
            skipping = !name.starts_with("sentinel_") || others.contains(&name);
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
        let table = |name| kernel(name).replace("ret;", &format!("// {name}: place = 1"));
        let (ours, helper) = (&table("sentinel_a"), &kernel("sentinel_helper"));
        let all = [data, &table("sentinel_ab"), function, ours, &kernel("theirs"), helper].concat();
        assert_eq!(keep_only(&all, "sentinel_a"), [data, function, ours, helper].concat());
    }
}
