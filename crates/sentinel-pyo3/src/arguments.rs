//! Checks a call's arguments as Rust's compiler would, and makes a command's values of them.
//!
//! Converting an argument can run Python code, which may end a `with` or lend a buffer. So all are
//! converted first, and only then is each handle's owner asked whether it still may be used.

use std::ops::Range;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use sentinel_host::foreign;
use sentinel_kernel::MAX_LEN;
use sentinel_kernel::internal::Extent;
use sentinel_kernel::internal::reflect::{Usage, Value};
use sentinel_pyi::{Element, Kind};
use smallvec::SmallVec;

use crate::error::BorrowError;
use crate::handle::{Handle, Owner};
use crate::loan::overlap;
use crate::plain::{self, Data};
use crate::state::QueueState;

/// One for each parameter of a call.
pub type Each<T> = SmallVec<[T; 6]>;

/// An argument that has been converted.
pub enum Argument<'py> {
    Data(Data<'py>),
    Count(usize),
    Handle { handle: Bound<'py, Handle>, usage: Usage, extent: Extent, columns: usize },
    List(Vec<Argument<'py>>),
}

impl<'py> Argument<'py> {
    /// Converts one, and adds it to `all`. Each kind is made in its place, since moving what has just
    /// been written field by field stalls the processor.
    #[inline(always)]
    pub fn add_to(
        all: &mut Each<Self>,
        kind: &Kind,
        object: &Bound<'py, PyAny>,
        queue: &QueueState,
    ) -> PyResult<()> {
        match kind {
            Kind::Value(element) => all.push(Self::Data(Data::one(element, object)?)),
            Kind::Slice(element) => all.push(Self::Data(Data::many(element, object)?)),
            Kind::Out(_) => all.push(Self::Count(object.extract()?)),
            Kind::Handle(element, usage) => {
                let handle = object.cast::<Handle>().map_err(|_| not_a_handle(object))?;
                let extent = extent(handle.get(), element, queue)?;
                if let Owner::Loan(loan) = &handle.get().owner {
                    loan.admit(object.py(), queue.id, *usage != Usage::Read)?;
                }
                let columns = match usage {
                    Usage::Rows | Usage::Tiles => columns(handle.get(), element, *usage)?,
                    _ => 0,
                };
                all.push(Self::Handle { handle: handle.clone(), usage: *usage, extent, columns });
            }
            Kind::List(item, most) => all.push(Self::list(item, *most, object, queue)?),
        }
        Ok(())
    }

    fn list(
        kind: &Kind,
        most: usize,
        object: &Bound<'py, PyAny>,
        queue: &QueueState,
    ) -> PyResult<Self> {
        let mut items = Each::new();
        for item in object.try_iter()?.take(most + 1) {
            Self::add_to(&mut items, kind, &item?, queue)?;
        }
        if items.len() > most {
            return Err(PyValueError::new_err(format!(
                "it has room for {most} items: give no more"
            )));
        }
        Ok(Self::List(items.into_vec()))
    }

    /// The values of a list's items.
    pub fn items(&self) -> Option<Vec<Value<'_>>> {
        let Self::List(items) = self else { return None };
        Some(items.iter().map(|item| item.value(&mut [].iter())).collect())
    }

    /// The value. A list takes the next of `lists`, which [`items`](Self::items) gave.
    #[inline]
    pub fn value<'a>(&'a self, lists: &mut std::slice::Iter<'a, Vec<Value<'a>>>) -> Value<'a> {
        match self {
            Self::Data(data) => Value::Bytes(data.bytes()),
            Self::Count(count) => Value::Count(*count),
            Self::Handle { extent, columns, .. } => Value::Handle(*extent, *columns),
            Self::List(_) => Value::List(lists.next().expect("each list has its items")),
        }
    }
}

/// The memory that the arguments so far use.
#[derive(Default)]
pub struct Claims(Each<(Range<u64>, Usage)>);

impl Claims {
    /// Adds an argument's. Gives whether it is free now, and fails if waiting would not help.
    #[inline]
    pub fn admit(&mut self, argument: &Argument<'_>) -> PyResult<bool> {
        let (handle, usage) = match argument {
            Argument::Handle { handle, usage, .. } => (handle.get(), *usage),
            Argument::List(items) => return self.admit_all(items),
            _ => return Ok(true),
        };
        let may_share = |other| usage == other && matches!(usage, Usage::Read | Usage::Atomic);
        if self.0.iter().any(|(bytes, other)| overlap(bytes, &handle.bytes) && !may_share(*other)) {
            return Err(BorrowError::new_err(
                "it overlaps an earlier argument, and one of them is written: give separate memory",
            ));
        }
        self.0.push((handle.bytes.clone(), usage));
        match &handle.owner {
            Owner::Buffer(storage) => storage.admit(),
            Owner::Loan(loan) => loan.check().map(|()| true),
        }
    }

    fn admit_all(&mut self, items: &[Argument<'_>]) -> PyResult<bool> {
        items.iter().try_fold(true, |is_free, item| Ok(self.admit(item)? && is_free))
    }
}

#[cold]
fn not_a_handle(object: &Bound<'_, PyAny>) -> PyErr {
    if object.is_instance_of::<PyTuple>() {
        return PyTypeError::new_err(
            "it is a tuple: unpack it, as in `with bus.borrow(x) as (a,)`",
        );
    }
    PyTypeError::new_err(format!(
        "it is a {}: give a buffer from `upload` or `zeros`, or a handle from `borrow`",
        object.get_type()
    ))
}

#[inline]
fn extent(handle: &Handle, element: &Element, queue: &QueueState) -> PyResult<Extent> {
    let (size, align) = (handle.size(), element.plain.align as u64);
    if !element.accepts(handle.dtype) {
        let found = handle.dtype.name;
        return Err(PyTypeError::new_err(format!("it is of {found}: give one of {element}")));
    }
    let len = size.checked_div(element.plain.bytes).unwrap_or(0);
    if len * element.plain.bytes != size {
        return Err(plain::not_whole(size, element));
    }
    if len > MAX_LEN {
        return Err(PyValueError::new_err(format!("it has over {MAX_LEN} elements: slice it")));
    }
    // An empty tensor may be at null.
    let address = if len == 0 { align } else { handle.bytes.start };
    if address & (align - 1) != 0 {
        return Err(PyValueError::new_err(format!("it must start at a multiple of {align} bytes")));
    }
    let tracker = match &handle.owner {
        Owner::Buffer(storage) => storage.tracker as *const (),
        Owner::Loan(loan) if loan.is_managed => foreign::UNTRACKED,
        Owner::Loan(_) => queue.token as *const (),
    };
    Ok(Extent { address, len: len as u32, tracker })
}

/// A row is the last axis, not counting those within an element. A vector has to say.
fn columns(handle: &Handle, element: &Element, usage: Usage) -> PyResult<usize> {
    let (bytes, mut shape) = (element.plain.bytes.max(1), &handle.shape[..]);
    let mut row = handle.dtype.bytes;
    while let [outer @ .., last] = shape
        && row < bytes
        && row * last <= bytes
    {
        (shape, row) = (outer, row * last);
    }
    let (row, len) = (shape.last().map_or(bytes, |last| row * last), handle.size() / bytes);
    let columns = handle.columns.unwrap_or((row / bytes).max(1));
    if handle.columns.is_none() && shape.len() == 1 && len > 1 {
        Err(PyValueError::new_err(format!(
            "it is a vector: give its `.rows(1)` for one column, or its `.rows({len})` for one row"
        )))
    } else if handle.columns.is_none() && !row.is_multiple_of(bytes) {
        Err(PyValueError::new_err(format!("a row is not a whole number of {element}")))
    } else if !(1..=MAX_LEN).contains(&columns)
        || usage == Usage::Tiles && !len.is_multiple_of(columns)
    {
        Err(PyValueError::new_err(format!("{len} elements do not make rows of {columns}")))
    } else {
        Ok(columns)
    }
}
