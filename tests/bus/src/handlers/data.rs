//! Handlers whose data travels with the command, and whose results come back with no buffer.

use sentinel_kernel::{Command, Fault, Handler, InOut, Out};

use super::{On, Teamed, Thread, mirrored, stepped};

command!(
    /// Gives element `i` the [`stepped`] salt, from the slice's other end, up to that slice's length.
    /// The lane that owns element `guilty` then fails, or panics if that is odd.
    Reflect(from: &'a [u32], salt: u32, guilty: u32, to: Out<'a, u32>)
);

/// No element.
pub const NOBODY: u32 = u32::MAX;

/// The result of a [`Reflect`].
pub fn reflected(from: &[u32], salt: u32, len: usize) -> impl Iterator<Item = u32> {
    (0..len).map(move |i| if i < from.len() { stepped(salt, mirrored(from, i)) } else { 0 })
}

impl<W: Teamed> Handler for Reflect<'_, W> {
    type Scope = On<W>;

    fn run(self, lanes: &On<W>) -> Result<(), Fault> {
        for (i, element) in self.to.share(lanes) {
            if i < self.from.len() {
                *element += stepped(self.salt, mirrored(self.from, i));
            }
            assert!(i as u32 != self.guilty || i.is_multiple_of(2));
            Fault::unless(i as u32 != self.guilty, "asked to fail")?;
        }
        Ok(())
    }
}

/// Joins three slices of odd sizes into bytes, and counts its runs in a buffer.
#[derive(Command)]
pub struct Join<'a> {
    /// The first.
    pub bytes: &'a [u8],
    /// The second.
    pub wide: &'a [u128],
    /// The third.
    pub triples: &'a [[u16; 3]],
    /// The count.
    pub runs: InOut<'a, u32>,
    /// The bytes of all three.
    pub joined: Out<'a, u8>,
}

impl Handler for Join<'_> {
    type Scope = On<Thread>;

    fn run(self, lane: &On<Thread>) -> Result<(), Fault> {
        use sentinel_kernel::bytemuck::cast_slice;

        let all = self.bytes.iter().chain(cast_slice(self.wide)).chain(cast_slice(self.triples));
        self.joined.whole(lane).iter_mut().zip(all).for_each(|(to, from)| *to = *from);
        self.runs.whole(lane)[0] += 1;
        Ok(())
    }
}
