//! A table whose GPU build differs from its host build.

use sentinel_kernel::{Command, Fault, Handler, InOut, Thread, table};

/// Writes 7. Only the host's build has a field before the handle.
#[derive(Command)]
pub struct Tagged<'a> {
    #[cfg(not(target_os = "cuda"))]
    pub tag: u32,
    pub out: InOut<'a, u32>,
}

impl Handler for Tagged<'_> {
    type Scope = Thread;

    fn run(self, lane: &Thread) -> Result<(), Fault> {
        self.out.whole(lane)[0] = 7;
        Ok(())
    }
}

/// Has a name that PTX cannot spell.
#[derive(Command)]
pub struct Größe;

impl Handler for Größe {
    type Scope = Thread;

    fn run(self, _: &Thread) -> Result<(), Fault> {
        Ok(())
    }
}

table!(pub Disputed { Größe, Tagged });

/// A table that only the host's build has, whose kernel would have the name of the one above.
#[cfg(not(target_os = "cuda"))]
pub mod twin {
    sentinel_kernel::table!(pub Disputed { super::Tagged });
}
