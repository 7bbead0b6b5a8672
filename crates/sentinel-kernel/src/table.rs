//! The set of handlers that a bus can run.
#![allow(unsafe_code)]

use bytemuck::Pod;

use crate::command::{Fingerprint, Layout};
use crate::scope::{StateOf, scratch_needed};
use crate::wire::{Control, Kind};
use crate::{Command, Handler, Nop, Scope};

/// A set of handlers with their PTX. Made by [`table!`](crate::table!).
///
/// # Safety
///
/// The PTX entry must be the dispatcher for this table, and `HANDLERS` must agree with `visit`.
pub unsafe trait Table: 'static {
    /// The value that is given when a bus opens, and that handlers can read.
    type State: Pod;

    /// The handler crate's PTX, or nothing if it was built for the CPU backend alone.
    #[cfg(not(target_arch = "nvptx64"))]
    const PTX: &'static str;

    /// The name of the table's kernel in that PTX.
    #[doc(hidden)]
    const ENTRY: &'static str;

    #[doc(hidden)]
    const HANDLERS: &'static [HandlerInfo];

    /// What this build believes of the table, as subjects and values, starting with where it is
    /// declared. The GPU's build leaves its own in the PTX, as comments: `// ENTRY: subject = value`.
    #[doc(hidden)]
    const FACTS: &'static [(&'static str, u64)];

    /// Gives `visitor` the handler with this opcode.
    ///
    /// It must compile for every `'a`, so no handler can ask for `'static` handles and keep them.
    #[doc(hidden)]
    fn visit<'a, V: Visitor<'a, Self::State>>(opcode: u32, visitor: V) -> V::Output;

    /// Gives `lister` each handler but the no-op, with the proof that the table serves it.
    #[doc(hidden)]
    #[cfg(not(target_arch = "nvptx64"))]
    fn list(_lister: &mut impl Lister<Self>)
    where
        Self: Sized,
    {
    }
}

/// Says that a table has the handler whose [`Command::Key`] is `Key`.
///
/// # Safety
///
/// [`Table::visit`] must give that handler for the opcode in `HANDLER`.
#[diagnostic::on_unimplemented(
    message = "the table `{Self}` has no handler for this command",
    note = "add the command to its `table!`"
)]
pub unsafe trait Serves<Key>: Table {
    #[doc(hidden)]
    const HANDLER: HandlerInfo;

    /// The handler's number in the table.
    const OPCODE: u32 = Self::HANDLER.control.opcode();
}

// SAFETY: `table!` gives opcode 0 to `Nop` and to nothing else.
unsafe impl<T: Table> Serves<Nop> for T {
    const HANDLER: HandlerInfo = HandlerInfo::of::<Nop, ()>("Nop", 0);
}

/// One thing to do with whichever handler an opcode names. Being generic, it is compiled into each
/// arm of the table's `match`.
pub trait Visitor<'a, State> {
    /// What either method gives.
    type Output;

    /// Called for an opcode in the table.
    fn handler<H, R>(self) -> Self::Output
    where
        H: Command<'a> + Handler<R>,
        R: Pod,
        <H::Scope as Scope>::State: StateOf<State>;

    /// Called for any other.
    fn unknown(self) -> Self::Output;
}

/// Is given each of a table's handlers by [`Table::list`].
#[cfg(not(target_arch = "nvptx64"))]
pub trait Lister<T: Table> {
    /// Called once for each handler.
    fn handler<H, R>(&mut self)
    where
        H: Command<'static> + Handler<R>,
        R: Pod,
        T: Serves<H::Key>;
}

/// What the host knows of a handler when it has only an opcode.
#[derive(Clone, Copy, Debug)]
pub struct HandlerInfo {
    /// Its name, as the table spells it.
    pub name: &'static str,
    /// The control word of its commands.
    pub control: Control,
    /// The words before its arguments.
    pub prefix_words: usize,
    /// The size of its reply.
    pub reply_bytes: usize,
    /// Whether its commands carry slices.
    pub has_slices: bool,
    /// Whether they have an [`Out`](crate::Out).
    pub has_result: bool,
    /// Whether its reply combines every lane's.
    pub combines: bool,
    /// Its scope.
    pub scope: Kind,
    /// The size of the scratch memory that it declares.
    pub scratch_bytes: usize,
    /// The layout of its fields.
    pub fields: Fingerprint,
    /// The layout of its reply.
    pub reply: Fingerprint,
}

impl HandlerInfo {
    /// Describes `H` at `opcode`.
    pub const fn of<'a, H: Command<'a> + Handler<R>, R: Pod>(
        name: &'static str,
        opcode: u32,
    ) -> Self {
        let layout = Layout::of::<H, R>();
        Self {
            name,
            control: layout.control(opcode),
            prefix_words: layout.prefix_words,
            reply_bytes: size_of::<R>(),
            has_slices: H::SLICES > 0,
            has_result: H::RESULTS > 0,
            combines: H::COMBINE.is_some(),
            scope: layout.kind,
            scratch_bytes: <H::Scope as Scope>::SCRATCH_BYTES,
            fields: H::FINGERPRINT,
            reply: Fingerprint::of::<R>().number(H::COMBINE.is_some() as u64),
        }
    }

    /// The scratch memory that it needs in a block of `lanes`.
    pub fn scratch_needed(&self, lanes: u32) -> usize {
        scratch_needed(self.scope, self.scratch_bytes, lanes)
    }
}

/// Defines a table's kernel, with a comment for each of its facts.
#[doc(hidden)]
#[macro_export]
#[cfg_attr(target_arch = "nvptx64", allow_internal_unstable(abi_ptx, asm_experimental_arch))]
macro_rules! kernel_entry {
    ($table:ty, $name:expr, $($index:literal: $subject:literal),*) => {
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "ptx-kernel" fn entry(
                context: u64,
                queues: u64,
                renews: u64,
                relieves: u64,
                goal_queue: u64,
                goal: u64,
            ) {
                // SAFETY: comments.
                unsafe {
                    ::core::arch::asm!(
                        $(concat!("// ", $name, ": ", $subject, " = {}"),)*
                        $(const <$table as $crate::Table>::FACTS[$index].1,)*
                        options(nomem, nostack),
                    );
                }
                // SAFETY: only `sentinel-host` launches this, with a context for this table.
                unsafe {
                    let context = $crate::wire::Link::new(context);
                    $crate::internal::run::<$table>($crate::wire::Launch {
                        context,
                        queues,
                        renews,
                        relieves,
                        goal_queue,
                        goal,
                    });
                }
            }
        };
    };
}
