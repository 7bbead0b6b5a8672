//! Outputs that the command divides into rows or tiles.
//!
//! The host gives the sizes, so lanes cannot disagree about them. Each lane has one copy of such a
//! handle, and spends it for the parts that its [`Membership`] names.

use core::marker::PhantomData;
use core::slice;

use bytemuck::Pod;

#[cfg(not(target_arch = "nvptx64"))]
use super::reflect::{Form, Plain, Usage, Value};
use super::tile::Tile;
use super::{
    Access, Argument, Decoder, Encoder, Extent, Fingerprint, InOut, MAX_LEN, Partition, Share,
};
use crate::scope::{Holds, Membership, Owner, Thread};

/// A buffer whose rows are shared out among lanes, warps or blocks: `O` is [`Thread`],
/// [`Warp`](crate::Warp) or [`Block`](crate::Block).
#[derive(Debug)]
pub struct Rows<'a, T, O> {
    whole: InOut<'a, T>,
    /// Counted by the host, since a division takes a GPU 70 ns.
    rows: u32,
    /// At least 1, and at most `MAX_LEN`.
    columns: u32,
    owner: PhantomData<O>,
}

/// A matrix whose tiles of `HEIGHT` rows by `WIDTH` columns are shared out among lanes, warps or
/// blocks: `O` is [`Thread`], [`Warp`](crate::Warp) or [`Block`](crate::Block).
#[derive(Debug)]
pub struct Tiles<'a, T, O, const HEIGHT: usize, const WIDTH: usize> {
    /// Exactly `rows` rows.
    whole: InOut<'a, T>,
    rows: u32,
    columns: u32,
    owner: PhantomData<O>,
}

macro_rules! divided {
    ($name:ident $(<$($side:ident),*>)?, scheme: $scheme:literal, tile: $tile:expr) => {
        impl<T: Pod, O: Owner $($(, const $side: usize)*)?> $name<'_, T, O $($(, $side)*)?> {
            /// The number of elements.
            #[inline(always)]
            pub fn len(&self) -> usize {
                self.whole.len()
            }

            /// Whether there are no elements.
            #[inline(always)]
            pub fn is_empty(&self) -> bool {
                self.whole.is_empty()
            }

            /// The number of elements in a whole row.
            #[inline(always)]
            pub fn columns(&self) -> usize {
                self.columns as usize
            }

            /// `[rows, columns]`, counting a short last row.
            #[inline(always)]
            pub fn shape(&self) -> [usize; 2] {
                [self.rows as usize, self.columns()]
            }
        }

        // SAFETY: an `InOut`'s words and two more each way, and `track` names the one buffer.
        unsafe impl<'a, T: Pod, O: Owner $($(, const $side: usize)*)?> Argument<'a>
            for $name<'a, T, O $($(, $side)*)?>
        {
            const WORDS: usize = <InOut<'a, T>>::WORDS + 2;
            const TOUCHES: bool = true;
            const FINGERPRINT: Fingerprint = Fingerprint::of::<T>()
                .text(stringify!($name))
                .number(O::KIND as u64)
                $($(.number($side as u64))*)?;

            #[inline(always)]
            fn encode(&self, encoder: &mut Encoder<'_>) {
                self.whole.encode(encoder);
                [self.rows, self.columns].encode(encoder);
            }

            #[inline(always)]
            fn track(&self, each: &mut impl FnMut(Extent, Access)) {
                let [height, width]: [usize; 2] = $tile;
                let sizes = [O::KIND as u32, self.columns, height as u32, width as u32];
                let access = Access::of::<T>(true, Partition::new($scheme, sizes));
                self.whole.track(&mut |extent, _| each(extent, access));
            }

            #[inline(always)]
            unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
                // SAFETY: in the order of `encode`, whose handle had a column.
                unsafe {
                    let (whole, [rows, columns]) = (InOut::decode(decoder), <[u32; 2]>::decode(decoder));
                    core::hint::assert_unchecked(columns != 0);
                    Self { whole, rows, columns, owner: PhantomData }
                }
            }

            #[cfg(not(target_arch = "nvptx64"))]
            fn form() -> Form {
                Form::Handle(Plain::of::<T>(), Usage::$name)
            }

            #[cfg(not(target_arch = "nvptx64"))]
            #[inline]
            unsafe fn from_value(value: Value<'a>) -> Self {
                // SAFETY: promised by the caller, who is not a running command.
                unsafe { Self::new(InOut::from_value(value), value.handle().1) }
            }
        }
    };
}

divided!(Rows, scheme: 2, tile: [0, 0]);
divided!(Tiles<HEIGHT, WIDTH>, scheme: 3, tile: [HEIGHT, WIDTH]);

#[track_caller]
#[inline(always)]
fn checked_columns(columns: usize) -> u32 {
    assert!((1..=MAX_LEN).contains(&columns), "a row cannot have {columns} elements");
    columns as u32
}

impl<'a, T: Pod, O: Owner> Rows<'a, T, O> {
    /// Divides a handle into rows, of which the last may be short. A buffer has safe methods for this.
    ///
    /// # Safety
    ///
    /// The handle must not have come with a running command, whose lanes could each divide it in
    /// their own way.
    ///
    /// # Panics
    ///
    /// If `columns` is 0 or above [`MAX_LEN`].
    #[track_caller]
    #[inline(always)]
    pub unsafe fn new(whole: InOut<'a, T>, columns: usize) -> Self {
        let columns = checked_columns(columns);
        Self { rows: (whole.len() as u32).div_ceil(columns), whole, columns, owner: PhantomData }
    }

    /// The rows of this lane's team, with their indices. Of each, lane `i` of the team's `n` owns
    /// columns `i`, `i + n` and so on. A team's lanes all get the same rows.
    #[inline(always)]
    pub fn share<'s, S: Holds<O>>(
        self,
        lanes: &'s S,
    ) -> impl Iterator<Item = (usize, Share<'s, T>)> + use<'s, T, O, S>
    where
        'a: 's,
    {
        let member = Membership::of(lanes);
        let (lane, lanes) = (member.lane as usize, member.lanes as usize);
        // SAFETY: the row is this team's and is given once, and no other of its lanes has this index.
        self.own(member)
            .map(move |(row, start, len)| (row, unsafe { Share::new(start, len, lane, lanes) }))
    }

    /// The index, start and length of each of a team's rows.
    #[inline(always)]
    fn own(self, member: Membership) -> impl Iterator<Item = (usize, *mut T, usize)> + use<T, O> {
        let (elements, len, Self { rows, columns, .. }) =
            (self.whole.elements(), self.len() as u32, self);
        let mut next = member.team;
        core::iter::from_fn(move || {
            // Past the last row these mean nothing, but working them out anyway saves branches.
            let (row, start) = (next, next.wrapping_mul(columns));
            let len = columns.min(len.wrapping_sub(start));
            next = next.saturating_add(member.teams);
            (row < rows).then_some((
                row as usize,
                elements.wrapping_add(start as usize),
                len as usize,
            ))
        })
    }
}

impl<'a, T: Pod> Rows<'a, T, Thread> {
    /// This lane's rows as slices, with their indices.
    #[inline(always)]
    pub fn whole<'s, S: Holds<Thread>>(
        self,
        lanes: &'s S,
    ) -> impl Iterator<Item = (usize, &'s mut [T])> + use<'s, T, S>
    where
        'a: 's,
    {
        // SAFETY: the row is this lane's, and is given once.
        self.own(Membership::of(lanes))
            .map(|(row, start, len)| (row, unsafe { slice::from_raw_parts_mut(start, len) }))
    }
}

impl<'a, T: Pod, O: Owner, const HEIGHT: usize, const WIDTH: usize> Tiles<'a, T, O, HEIGHT, WIDTH> {
    /// Divides a handle into tiles. A buffer has a safe method for this.
    ///
    /// # Safety
    ///
    /// As for [`Rows::new`].
    ///
    /// # Panics
    ///
    /// If the elements are not a whole number of rows of `columns`.
    #[track_caller]
    #[inline(always)]
    pub unsafe fn new(whole: InOut<'a, T>, columns: usize) -> Self {
        let (len, columns) = (whole.len() as u32, checked_columns(columns));
        assert!(len.is_multiple_of(columns), "{len} elements do not make rows of {columns}");
        Self { whole, rows: len / columns, columns, owner: PhantomData }
    }

    /// The tiles of this lane's team. A team's lanes all get the same tiles, even one of which they
    /// own nothing.
    #[inline(always)]
    pub fn share<'s, S: Holds<O>>(
        self,
        lanes: &'s S,
    ) -> impl Iterator<Item = Tile<'s, T, HEIGHT, WIDTH>> + use<'s, T, O, S, HEIGHT, WIDTH>
    where
        'a: 's,
    {
        const {
            assert!(
                HEIGHT != 0 && WIDTH != 0 && HEIGHT * WIDTH <= 1 << 24,
                "a tile has from 1 to 2^24 elements"
            );
        }
        let member = Membership::of(lanes);
        let (elements, columns) = (self.whole.elements(), self.columns);
        let (rows, across) = (self.rows, columns.div_ceil(WIDTH as u32));
        let (mut next, tiles) = (member.team, rows.div_ceil(HEIGHT as u32) * across);
        core::iter::from_fn(move || {
            (next < tiles).then(|| {
                let origin = [next / across * HEIGHT as u32, next % across * WIDTH as u32];
                next += member.teams;
                // SAFETY: the tile starts in the matrix, is this team's, and is given once.
                unsafe { Tile::new(elements, [rows, columns], origin, member) }
            })
        })
    }
}
