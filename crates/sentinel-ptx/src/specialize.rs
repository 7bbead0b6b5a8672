//! Fits a table's PTX to one bus, through the constants that the dispatcher leaves open.

/// The threads of a block that are not lanes.
pub const SERVICE_THREADS: u32 = 160;
/// The lanes of a block by default.
pub const DEFAULT_LANES: u32 = 256;
/// The default depth of a kernel with recursion by name.
const RECURSIVE_BYTES: usize = 24 << 10;
/// That of one which only calls by pointer, as formatting does.
const INDIRECT_BYTES: usize = 2 << 10;
/// The compute capability on which the dispatcher's shortcuts have been soaked, with x86-64 hosts.
const SOAKED: u32 = 90;

/// What a kernel is fitted to: the machine, and those of a bus's settings that change its code.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the settings are those of `Config`")]
pub struct Fit {
    pub compute_capability: u32,
    pub host_is_x86_64: bool,
    pub lanes: u32,
    pub stack_bytes: Option<usize>,
    pub strict_ordering: bool,
}

impl Fit {
    /// The default settings on such a machine.
    pub fn usual(compute_capability: u32, host_is_x86_64: bool) -> Self {
        let lanes = DEFAULT_LANES;
        Self {
            compute_capability,
            host_is_x86_64,
            lanes,
            stack_bytes: None,
            strict_ordering: false,
        }
    }
}

/// The PTX, and the stack that each thread needs if the driver cannot tell.
pub fn specialize(ptx: &str, fit: Fit) -> (String, Option<usize>) {
    let threads = format!("{};", SERVICE_THREADS + fit.lanes);
    let (mut ptx, mut stack_bytes) = (ptx.replace("%ntid.x; // sentinel: threads", &threads), None);
    if let Some((default, margin)) = stack_demand(&ptx) {
        let depth = fit.stack_bytes.unwrap_or(default);
        ptx = ptx.replace("0; // sentinel: stack_bytes", &format!("{depth};"));
        stack_bytes = Some(depth + margin);
    }
    let soaked = fit.host_is_x86_64 && fit.compute_capability == SOAKED;
    if soaked && !fit.strict_ordering {
        ptx = ptx.replace("1; // sentinel: strict", "0;");
    }
    (ptx, stack_bytes)
}

/// The default depth, and the most that is used between two checks of it, as `sentinel-build` noted.
fn stack_demand(ptx: &str) -> Option<(usize, usize)> {
    let (_, note) = ptx.split_once("// sentinel: stack ")?;
    let (kind, margin) = note.lines().next()?.split_once(' ')?;
    Some((if kind == "recursive" { RECURSIVE_BYTES } else { INDIRECT_BYTES }, margin.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OPEN: &str = "mov %r1, 1; // sentinel: strict\nmov %r2, 0; // sentinel: stack_bytes\n";

    #[test]
    fn shortcuts_are_taken_only_where_they_have_been_soaked() {
        let soaked = Fit::usual(90, true);
        for fit in
            [Fit { strict_ordering: true, ..soaked }, Fit::usual(80, true), Fit::usual(90, false)]
        {
            assert_eq!(specialize(OPEN, fit).0, OPEN);
        }
        assert!(specialize(OPEN, soaked).0.starts_with("mov %r1, 0;"));
    }

    #[test]
    fn the_number_of_threads_becomes_a_constant() {
        let fit = Fit { lanes: 64, ..Fit::usual(80, true) };
        assert_eq!(specialize("mov %r1, %ntid.x; // sentinel: threads", fit).0, "mov %r1, 224;");
    }

    #[test]
    fn only_a_kernel_that_asks_gets_a_stack() {
        let usual = Fit::usual(80, true);
        let sized = Fit { stack_bytes: Some(4096), ..usual };
        assert_eq!(specialize(OPEN, sized).1, None);
        let deep = format!("// sentinel: stack recursive 100\n{OPEN}");
        assert_eq!(specialize(&deep, usual).1, Some(RECURSIVE_BYTES + 100));
        assert!(specialize(&deep, sized).0.contains("mov %r2, 4096;"));
    }
}
