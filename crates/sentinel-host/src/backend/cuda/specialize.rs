//! Fits a table's PTX to one bus, through the constants that the dispatcher leaves open.

use crate::backend::device::Shape;

/// The default depth of a kernel with recursion by name.
const RECURSIVE_BYTES: usize = 24 << 10;
/// That of one which only calls by pointer, as formatting does.
const INDIRECT_BYTES: usize = 2 << 10;
/// The compute capability on which the dispatcher's shortcuts have been soaked, with x86-64 hosts.
const SOAKED: u32 = 90;

/// One dispatcher's PTX, ready for the driver.
pub struct Specialized {
    pub ptx: String,
    /// The stack that each thread needs below the kernel's own frame, if the driver cannot tell.
    pub stack_bytes: Option<usize>,
}

pub fn specialize(ptx: &str, shape: Shape, compute_capability: Option<u32>) -> Specialized {
    let (mut ptx, mut stack_bytes) = (ptx.to_owned(), None);
    if let Some((default, margin)) = stack_demand(&ptx) {
        let depth = shape.stack_bytes.unwrap_or(default);
        ptx = ptx.replace("0; // sentinel: stack_bytes", &format!("{depth};"));
        stack_bytes = Some(depth + margin);
    }
    let soaked = cfg!(target_arch = "x86_64") && compute_capability == Some(SOAKED);
    if soaked && !shape.strict_ordering {
        ptx = ptx.replace("1; // sentinel: strict", "0;");
    }
    Specialized { ptx, stack_bytes }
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

    const USUAL: Shape =
        Shape { blocks: 1, lanes: 32, scratch_bytes: 0, stack_bytes: None, strict_ordering: false };

    fn fit(ptx: &str, shape: Shape, capability: u32) -> Specialized {
        specialize(ptx, shape, Some(capability))
    }

    #[test]
    fn shortcuts_are_taken_only_where_they_have_been_soaked() {
        let strict = Shape { strict_ordering: true, ..USUAL };
        assert_eq!(fit(OPEN, strict, 90).ptx, OPEN);
        assert_eq!(fit(OPEN, USUAL, 80).ptx, OPEN);
        let is_relaxed = fit(OPEN, USUAL, 90).ptx.starts_with("mov %r1, 0;");
        assert_eq!(is_relaxed, cfg!(target_arch = "x86_64"));
    }

    #[test]
    fn only_a_kernel_that_asks_gets_a_stack() {
        let sized = Shape { stack_bytes: Some(4096), ..USUAL };
        assert_eq!(fit(OPEN, sized, 80).stack_bytes, None);
        let deep = format!("// sentinel: stack recursive 100\n{OPEN}");
        assert_eq!(fit(&deep, USUAL, 80).stack_bytes, Some(RECURSIVE_BYTES + 100));
        assert!(fit(&deep, sized, 80).ptx.contains("mov %r2, 4096;"));
    }
}
