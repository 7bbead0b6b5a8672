//! A handle's elements, and what it lets a command do with them, as the host is told.

/// The most elements that a buffer or a handle can have. Indices then fit 32 bits, with room to step
/// past the end.
pub const MAX_LEN: usize = 4_000_000_000;

/// A run of elements, with no claim on them.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    /// The device address of the first.
    pub address: u64,
    /// Their number, at most [`MAX_LEN`].
    pub len: u32,
    /// The host's record of who uses them, which is null in a handle that was decoded.
    ///
    /// Being a raw pointer, it also keeps handles on the thread that made or decoded them.
    pub tracker: *const (),
}

/// How the elements of a handle are dealt out to the blocks of a grid command.
///
/// Unless it is [`WHOLE`](Self::WHOLE), one block can reach each element. Which one depends only on
/// this value, the element's index, and the bus's lanes and blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    scheme: u32,
    sizes: [u32; 4],
}

impl Partition {
    /// Any block may reach any element.
    pub const WHOLE: Self = Self::new(0, [0; 4]);
    /// Lane `i` of `n` has elements `i`, `i + n` and so on.
    pub const LANES: Self = Self::new(1, [0; 4]);

    /// `scheme` is a number that no other way of dealing has, and `sizes` are all that it goes by.
    #[inline(always)]
    pub const fn new(scheme: u32, sizes: [u32; 4]) -> Self {
        Self { scheme, sizes }
    }
}

/// One handle's use of its [`Extent`].
#[derive(Clone, Copy, Debug)]
pub struct Access {
    /// Whether the elements may be written.
    pub writes: bool,
    /// The size of each.
    pub element_bytes: usize,
    /// Which block can reach which.
    pub partition: Partition,
}

impl Access {
    /// A use of elements of type `T`.
    #[inline(always)]
    pub const fn of<T>(writes: bool, partition: Partition) -> Self {
        Self { writes, element_bytes: size_of::<T>(), partition }
    }
}
