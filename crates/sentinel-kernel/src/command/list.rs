//! Many small arguments of one type, carried in the ring.

#[cfg(not(target_arch = "nvptx64"))]
use super::reflect::{Form, Value};
use super::{Access, Argument, Decoder, Encoder, Extent, Fingerprint};

/// Up to `N` plain values or [`In`](super::In) handles that travel inside a command.
///
/// An array field is copied whole to each lane, but a list stays in shared memory and is read one
/// item at a time. It always takes the room of `N` items and a count.
pub struct List<'a, A, const N: usize> {
    len: usize,
    items: Items<'a, A>,
}

enum Items<'a, A> {
    Host(&'a [A]),
    Ring(Decoder<'a>),
    #[cfg(not(target_arch = "nvptx64"))]
    Values(&'a [Value<'a>]),
}

impl<'a, A: Argument<'a> + Copy, const N: usize> List<'a, A, N> {
    /// A list of `items`.
    ///
    /// # Panics
    ///
    /// If there are more than `N`.
    #[track_caller]
    #[inline(always)]
    pub fn new(items: &'a [A]) -> Self {
        assert!(items.len() <= N, "a list was given more items than it has room for");
        Self { len: items.len(), items: Items::Host(items) }
    }

    /// The number of items.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no items.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The item at `index`.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<A> {
        (index < self.len).then(|| self.item(index))
    }

    /// The items in order.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = A> {
        (0..self.len).map(|index| self.item(index))
    }

    #[inline(always)]
    fn item(&self, index: usize) -> A {
        match self.items {
            Items::Host(items) => items[index],
            // SAFETY: promised to `from_value`.
            #[cfg(not(target_arch = "nvptx64"))]
            Items::Values(values) => unsafe { A::from_value(values[index]) },
            Items::Ring(mut decoder) => {
                decoder.split_off(index * A::WORDS);
                // SAFETY: callers keep below `len`, so an `A` was encoded here. It is `Copy`, so
                // decoding it again makes nothing that the handler could not copy.
                unsafe { A::decode(&mut decoder) }
            }
        }
    }
}

// SAFETY: a count and the room of `N` items each way, and `track` visits each item.
unsafe impl<'a, A: Argument<'a> + Copy, const N: usize> Argument<'a> for List<'a, A, N> {
    const WORDS: usize = 1 + N * A::WORDS;
    const TOUCHES: bool = A::TOUCHES;
    const FINGERPRINT: Fingerprint = A::FINGERPRINT.text("List").number(N as u64);

    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        (self.len as u32).encode(encoder);
        self.iter().for_each(|item| item.encode(encoder));
        encoder.skip((N - self.len) * A::WORDS);
    }

    #[inline(always)]
    fn track(&self, each: &mut impl FnMut(Extent, Access)) {
        self.iter().for_each(|item| item.track(each));
    }

    #[inline(always)]
    unsafe fn decode(decoder: &mut Decoder<'a>) -> Self {
        // SAFETY: a plain number, first as in `encode`.
        let len = unsafe { u32::decode(decoder) } as usize;
        Self { len, items: Items::Ring(decoder.split_off(N * A::WORDS)) }
    }

    #[cfg(not(target_arch = "nvptx64"))]
    fn form() -> Form {
        Form::List(A::form().into(), N)
    }

    #[cfg(not(target_arch = "nvptx64"))]
    #[inline]
    unsafe fn from_value(value: Value<'a>) -> Self {
        Self { len: value.items().len(), items: Items::Values(value.items()) }
    }
}
