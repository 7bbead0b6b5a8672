//! Rust's plain data in NumPy's terms.

use std::fmt;

use sentinel_kernel::internal::reflect::Plain;

/// A type of number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dtype {
    /// As NumPy and PyTorch name it.
    pub name: &'static str,
    /// NumPy's letter for its kind, or `E` for `bfloat16`, which NumPy lacks.
    pub kind: u8,
    /// Its size.
    pub bytes: usize,
}

impl Dtype {
    /// The byte.
    pub const UINT8: Self = Self::new("uint8", b'u', 1);
    /// The float that `bfloat16` goes through.
    pub const FLOAT32: Self = Self::new("float32", b'f', 4);
    /// The upper half of a `float32`.
    pub const BFLOAT16: Self = Self::new("bfloat16", b'E', 2);
    /// Every type that a buffer or a borrowed tensor can have.
    pub const ALL: [Self; 15] = [
        Self::FLOAT32,
        Self::new("float64", b'f', 8),
        Self::new("float16", b'f', 2),
        Self::BFLOAT16,
        Self::UINT8,
        Self::new("uint16", b'u', 2),
        Self::new("uint32", b'u', 4),
        Self::new("uint64", b'u', 8),
        Self::new("int8", b'i', 1),
        Self::new("int16", b'i', 2),
        Self::new("int32", b'i', 4),
        Self::new("int64", b'i', 8),
        Self::new("complex64", b'c', 8),
        Self::new("complex128", b'c', 16),
        Self::new("bool", b'b', 1),
    ];

    const fn new(name: &'static str, kind: u8, bytes: usize) -> Self {
        Self { name, kind, bytes }
    }

    /// The type of this kind and size.
    pub fn find(kind: u8, bytes: usize) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| (dtype.kind, dtype.bytes) == (kind, bytes))
    }

    /// The type with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|dtype| dtype.name == name)
    }

    /// Whether it has the same kind and size, which is quicker to ask than `==`.
    #[inline]
    pub fn is(self, other: Self) -> bool {
        (self.kind, self.bytes) == (other.kind, other.bytes)
    }

    /// The type of a NumPy array of these.
    pub fn in_numpy(self) -> Self {
        if self.is(Self::BFLOAT16) { Self::FLOAT32 } else { self }
    }

    fn of_rust(name: &str) -> Option<Self> {
        match name {
            "usize" | "isize" => Self::find(name.as_bytes()[0], size_of::<usize>()),
            "half::binary16::f16" => Self::find(b'f', 2),
            "half::bfloat::bf16" => Some(Self::BFLOAT16),
            _ => {
                let (kind, bits) = name.split_at_checked(1)?;
                let bytes = bits.parse::<usize>().ok()? / 8;
                Self::find(kind.as_bytes()[0], bytes)
            }
        }
    }
}

/// A Rust type: a number, an array of numbers, or a struct, which Python sees as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Element {
    /// The type in Rust.
    pub plain: Plain,
    /// The type of its numbers, unless it is a struct.
    pub dtype: Option<Dtype>,
    /// Its shape as an array of those, or of bytes. A number has none.
    pub shape: Vec<usize>,
}

impl Element {
    /// Whether it is a single number.
    pub fn is_number(&self) -> bool {
        self.shape.is_empty()
    }

    /// Whether it can lie in memory of this type. A struct can lie in any.
    #[inline]
    pub fn accepts(&self, dtype: Dtype) -> bool {
        self.dtype.is_none_or(|own| own.is(dtype))
    }
}

impl From<Plain> for Element {
    fn from(plain: Plain) -> Self {
        let (mut name, mut shape) = (plain.name, Vec::new());
        while let Some((inner, len)) = split_array(name) {
            name = inner;
            shape.push(len);
        }
        let dtype = Dtype::of_rust(name)
            .filter(|dtype| dtype.bytes * shape.iter().product::<usize>() == plain.bytes);
        Self { plain, dtype, shape: if dtype.is_some() { shape } else { vec![plain.bytes] } }
    }
}

/// The element and length of an array or a `Wide`.
fn split_array(name: &str) -> Option<(&str, usize)> {
    let (element, len) = match name.strip_prefix('[') {
        Some(array) => array.strip_suffix(']')?.rsplit_once("; ")?,
        None => {
            let (_, wide) = name.strip_prefix("sentinel_kernel::")?.split_once("::Wide<")?;
            wide.strip_suffix('>')?.rsplit_once(", ")?
        }
    };
    Some((element, len.parse().ok()?))
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.dtype {
            Some(dtype) if self.is_number() => f.write_str(dtype.name),
            Some(dtype) => write!(f, "{}{:?}", dtype.name, self.shape),
            None => write!(f, "`{}` ({} bytes)", self.plain.name, self.plain.bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The compiler does not promise how it spells a type.
    #[test]
    fn reads_the_compilers_names() {
        let cases = [
            (Plain::of::<i16>(), "int16"),
            (Plain::of::<usize>(), "uint64"),
            (Plain::of::<[[f32; 3]; 2]>(), "float32[2, 3]"),
            (Plain::of::<[u128; 2]>(), "`[u128; 2]` (32 bytes)"),
        ];
        for (plain, expected) in cases {
            assert_eq!(Element::from(plain).to_string(), expected);
        }
    }
}
