//! `Handle` and `Buffer`: typed views of memory that commands can use.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use numpy::{PyUntypedArray, PyUntypedArrayMethods};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyIndexError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PySlice, PyTuple};
use sentinel_pyi::Dtype;

use crate::export::{self, Request, Tensor};
use crate::loan::Loan;
use crate::plain::{self, Data};
use crate::storage::Storage;

#[derive(Clone)]
pub enum Owner {
    Buffer(Arc<Storage>),
    Loan(Arc<Loan>),
}

/// Contiguous elements that commands can use: a buffer, a borrowed tensor or part of one.
#[pyclass(frozen, subclass)]
#[derive(Clone)]
pub struct Handle {
    pub owner: Owner,
    /// Within the owner's.
    pub bytes: Range<u64>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The length of a row, if it is not to be taken from the shape.
    pub columns: Option<usize>,
}

impl Handle {
    /// All that `owner` has.
    pub fn whole(owner: Owner, dtype: Dtype, shape: Vec<usize>) -> Self {
        let start = match &owner {
            Owner::Buffer(storage) => storage.address,
            Owner::Loan(loan) => loan.bytes.start,
        };
        let bytes = start..start + (shape.iter().product::<usize>() * dtype.bytes) as u64;
        Self { owner, bytes, dtype, shape, columns: None }
    }

    #[inline]
    pub fn size(&self) -> usize {
        (self.bytes.end - self.bytes.start) as usize
    }

    /// As an object of the class that its owner calls for.
    pub fn into_object(self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        match self.owner.clone() {
            Owner::Buffer(storage) => {
                let buffer = PyClassInitializer::from(self).add_subclass(Buffer(storage));
                Py::new(py, buffer)?.into_py_any(py)
            }
            Owner::Loan(_) => self.into_py_any(py),
        }
    }
}

#[pymethods]
impl Handle {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.dtype.name
    }

    #[getter]
    fn read_only(&self) -> bool {
        matches!(&self.owner, Owner::Loan(loan) if loan.read_only.is_some())
    }

    fn __len__(&self) -> PyResult<usize> {
        self.shape.first().copied().ok_or_else(|| PyTypeError::new_err("it has no axes"))
    }

    fn __getitem__(&self, py: Python<'_>, index: &Bound<'_, PyAny>) -> PyResult<Py<PyAny>> {
        let (len, mut shape) = (self.__len__()? as isize, self.shape.clone());
        let row_bytes = shape[1..].iter().product::<usize>() * self.dtype.bytes;
        let (first, rows) = if let Ok(slice) = index.cast::<PySlice>() {
            let indices = slice.indices(len)?;
            if indices.step != 1 {
                return Err(PyValueError::new_err("a handle is contiguous, so the step must be 1"));
            }
            shape[0] = indices.slicelength;
            (indices.start, indices.slicelength)
        } else {
            let index: isize = index.extract()?;
            if !(-len..len).contains(&index) {
                return Err(PyIndexError::new_err(format!(
                    "there is no index {index} among {len}"
                )));
            }
            shape.remove(0);
            (index.rem_euclid(len), 1)
        };
        let start = self.bytes.start + (first as usize * row_bytes) as u64;
        let (bytes, owner) = (start..start + (rows * row_bytes) as u64, self.owner.clone());
        Self { owner, bytes, shape, ..*self }.into_object(py)
    }

    /// The same elements in another shape, of which one side may be -1.
    #[pyo3(signature = (*shape))]
    fn reshape(&self, py: Python<'_>, shape: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let shape: Vec<isize> =
            shape.extract().or_else(|_| shape.extract().map(|(sides,)| sides))?;
        let len = self.size() / self.dtype.bytes;
        let known = product(shape.iter().filter(|side| **side != -1).map(|side| *side as usize));
        let rest = known.and_then(|known| len.checked_div(known)).unwrap_or(0);
        let sides =
            Vec::from_iter(shape.iter().map(|&side| if side == -1 { rest } else { side as usize }));
        let is_valid = shape.iter().all(|side| *side >= -1)
            && shape.iter().filter(|side| **side == -1).count() <= 1;
        if !is_valid || product(sides.iter().copied()) != Some(len) {
            return Err(PyValueError::new_err(format!(
                "{len} elements cannot have shape {shape:?}"
            )));
        }
        Self { shape: sides, columns: None, ..self.clone() }.into_object(py)
    }

    /// The same elements for a handler that takes rows, of which the last may be short.
    fn rows(&self, py: Python<'_>, columns: usize) -> PyResult<Py<PyAny>> {
        Self { columns: Some(columns), ..self.clone() }.into_object(py)
    }

    fn __repr__(slf: &Bound<'_, Self>) -> PyResult<String> {
        let (class, this) = (slf.get_type().name()?, slf.get());
        Ok(format!("<{class} of {}{:?}>", this.dtype.name, this.shape))
    }
}

/// The product of a shape's sides, if no part of it can overflow.
pub fn product(sides: impl Iterator<Item = usize> + Clone) -> Option<usize> {
    let most = sides.clone().try_fold(1usize, |most, side| most.checked_mul(side.max(1)))?;
    (most < 1 << 56).then(|| sides.product())
}

/// Memory of a bus. Reading and writing it wait for its commands.
#[pyclass(frozen, extends = Handle)]
pub struct Buffer(Arc<Storage>);

impl Buffer {
    /// The storage, the view, and the view's place in the storage.
    fn parts<'a>(slf: &'a Bound<'_, Self>) -> (&'a Arc<Storage>, &'a Handle, Range<usize>) {
        let (storage, view) = (&slf.get().0, slf.as_super().get());
        let start = (view.bytes.start - storage.address) as usize;
        (storage, view, start..start + view.size())
    }
}

#[pymethods]
impl Buffer {
    #[getter]
    fn memory(&self) -> String {
        self.0.memory.to_string()
    }

    /// A copy of the elements.
    fn numpy(slf: &Bound<'_, Self>) -> PyResult<Py<PyAny>> {
        let (py, (storage, view, bytes)) = (slf.py(), Self::parts(slf));
        let fill = |to: &mut [u8]| storage.copy(py, bytes, |from| from.shared().copy_to(to));
        plain::new_array(py, view.dtype, &view.shape, fill)?.into_py_any(py)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__(
        slf: &Bound<'_, Self>,
        #[expect(unused_variables)] dtype: Option<&Bound<'_, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        plain::allow_copy(copy).and_then(|()| Self::numpy(slf))
    }

    /// Overwrites the elements.
    fn copy_from(slf: &Bound<'_, Self>, data: &Bound<'_, PyAny>) -> PyResult<()> {
        let (storage, view, bytes) = Self::parts(slf);
        // The elements of a transposed array would fit, each in the wrong place.
        if let Ok(shape) = data.cast::<PyUntypedArray>().map(|array| array.shape())
            && shape.len() == view.shape.len()
            && shape.len() > 1
            && shape != view.shape
        {
            return Err(PyValueError::new_err(format!(
                "cannot copy shape {shape:?} to {:?}: transpose or reshape it",
                view.shape
            )));
        }
        let data = Data::of(Some(view.dtype), 1, data)?;
        let from = data.bytes();
        if from.len() != bytes.len() {
            let [given, room] = [from.len(), bytes.len()].map(|bytes| bytes / view.dtype.bytes);
            return Err(PyValueError::new_err(format!(
                "cannot copy {given} elements to {room}: slice the longer"
            )));
        }
        storage.copy(slf.py(), bytes, |to| to.copy_from(from))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        slf: &Bound<'py, Self>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        let (py, (storage, view, _)) = (slf.py(), Self::parts(slf));
        let request = Request::parse(stream, max_version, dl_device, copy)?;
        let (address, dtype, gpu) = (view.bytes.start, view.dtype, storage.gpu);
        let tensor = Tensor { address, dtype, shape: &view.shape, gpu };
        // SAFETY: `lend` waits for the commands, and keeps the memory from everyone else.
        unsafe { tensor.export(py, &request, storage.lend(py)?) }
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        export::device(self.0.gpu)
    }
}
