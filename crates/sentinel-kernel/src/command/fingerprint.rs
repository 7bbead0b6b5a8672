//! Hashes of layouts, which the host's build and the GPU's each compute for themselves.

/// An FNV-1a hash that is made at compile time.
#[derive(Clone, Copy, Debug)]
pub struct Fingerprint(pub u64);

impl Fingerprint {
    /// The hash of nothing.
    pub const EMPTY: Self = Self(0xcbf2_9ce4_8422_2325);

    /// The hash of a type's size and alignment, which is all that a constant can learn of it.
    pub const fn of<T>() -> Self {
        Self::EMPTY.number(size_of::<T>() as u64).number(align_of::<T>() as u64)
    }

    /// This, followed by a number.
    pub const fn number(self, number: u64) -> Self {
        self.bytes(&number.to_le_bytes())
    }

    /// This, followed by a text.
    pub const fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes()).number(text.len() as u64)
    }

    /// This, followed by another.
    pub const fn then(self, other: Self) -> Self {
        self.number(other.0)
    }

    const fn bytes(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, rest @ ..] = bytes {
            self.0 = (self.0 ^ *byte as u64).wrapping_mul(0x100_0000_01b3);
            bytes = rest;
        }
        self
    }
}
