//! Commands described and built at run time, for bindings to other languages.
//!
//! Each kind of field gives its [`Form`], and is made from the [`Value`] that goes with that.

use std::boxed::Box;
use std::vec::Vec;

use bytemuck::Pod;

use super::access::Extent;

/// A type of plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plain {
    /// As `core::any::type_name` gives it.
    pub name: &'static str,
    /// Its size.
    pub bytes: usize,
    /// Its alignment.
    pub align: usize,
}

impl Plain {
    /// Describes `T`.
    pub fn of<T: Pod>() -> Self {
        Self { name: core::any::type_name::<T>(), bytes: size_of::<T>(), align: align_of::<T>() }
    }
}

/// What a handle does with its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Reads them.
    Read,
    /// Reads and writes them, and so must overlap no other handle of its command.
    Write,
    /// Updates them atomically, and so may overlap others that do.
    Atomic,
    /// As `Write`, in rows of which the last may be short.
    Rows,
    /// As `Write`, in whole rows.
    Tiles,
}

/// What a field takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Form {
    /// One value, as [`Value::Bytes`].
    Value(Plain),
    /// Any number of them, as aligned [`Value::Bytes`].
    Slice(Plain),
    /// The length of a result, as [`Value::Count`].
    Out(Plain),
    /// Memory of the device, as [`Value::Handle`].
    Handle(Plain, Usage),
    /// Up to so many items, as [`Value::List`].
    List(Box<Form>, usize),
}

/// A field's content.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    /// Plain data.
    Bytes(&'a [u8]),
    /// A number of elements.
    Count(usize),
    /// Elements, and how many make a row.
    Handle(Extent, usize),
    /// A list's items.
    List(&'a [Value<'a>]),
}

/// Each panics if the value is of another kind.
#[allow(missing_docs)]
impl<'a> Value<'a> {
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        let Self::Bytes(bytes) = self else { unreachable!("the field takes bytes") };
        bytes
    }

    #[inline]
    pub fn count(self) -> usize {
        let Self::Count(count) = self else { unreachable!("the field takes a count") };
        count
    }

    #[inline]
    pub fn handle(self) -> (Extent, usize) {
        let Self::Handle(extent, columns) = self else { unreachable!("the field takes a handle") };
        (extent, columns)
    }

    #[inline]
    pub fn items(self) -> &'a [Self] {
        let Self::List(items) = self else { unreachable!("the field takes a list") };
        items
    }
}

/// A field of a command, as its source has it.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its name, or its index in a tuple struct.
    pub name: &'static str,
    /// The lines of its doc comment.
    pub doc: &'static [&'static str],
    /// What it takes.
    pub form: Form,
}

/// A command, as its source has it.
#[derive(Clone, Debug, Default)]
pub struct Description {
    /// The lines of its doc comment.
    pub doc: &'static [&'static str],
    /// Its fields in order.
    pub fields: Vec<Field>,
}

impl Description {
    /// For the derive, whose crate may have no `Vec`.
    pub fn new(doc: &'static [&'static str], fields: &[Field]) -> Self {
        Self { doc, fields: fields.to_vec() }
    }
}
