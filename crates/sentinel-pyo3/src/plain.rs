//! Python's numbers and NumPy's arrays as bytes, and back.
#![allow(unsafe_code)]

use std::slice;

use half::{bf16, f16};
use numpy::prelude::*;
use numpy::{PY_ARRAY_API, PyArray1, PyArrayDescr, PyUntypedArray};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyList, PyMemoryView, PyTuple};
use sentinel_pyi::{Dtype, Element};
use smallvec::SmallVec;

/// The greatest alignment of an element of a slice.
const ALIGN: usize = 16;
/// NumPy's limit, which also ends a list that holds itself.
const MAX_AXES: usize = 64;

/// Elements in order, aligned for their type.
pub enum Data<'py> {
    /// One number, in so many low bytes.
    Number(u64, usize),
    /// A contiguous array of plain data.
    Array(Bound<'py, PyUntypedArray>),
}

impl<'py> Data<'py> {
    /// One `element`.
    #[inline(always)]
    pub fn one(element: &Element, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        if let (Some(dtype), true) = (element.dtype, element.is_number()) {
            return Ok(Self::Number(bits_of(dtype, object)?, dtype.bytes));
        }
        let data = Self::of(element.dtype, ALIGN.min(element.plain.align), object)?;
        match data.bytes().len() {
            bytes if bytes == element.plain.bytes => Ok(data),
            bytes => {
                Err(PyValueError::new_err(format!("it has {bytes} bytes: give one {element}")))
            }
        }
    }

    /// Any number of `element`.
    #[inline]
    pub fn many(element: &Element, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let data = Self::of(element.dtype, element.plain.align, object)?;
        match data.bytes().len() {
            bytes if bytes.is_multiple_of(element.plain.bytes) => Ok(data),
            bytes => Err(not_whole(bytes, element)),
        }
    }

    /// The numbers in a list, or an array of just that type. With no type, any plain memory.
    pub fn of(dtype: Option<Dtype>, align: usize, object: &Bound<'py, PyAny>) -> PyResult<Self> {
        let py = object.py();
        let mut array = match (object.cast::<PyUntypedArray>(), dtype) {
            (Ok(array), _) => array.clone(),
            (_, Some(dtype)) if is_list(object) => {
                let mut bytes = Vec::new();
                flatten(dtype, object, &mut bytes, 0)?;
                return Ok(Self::Array(array_of(py, Dtype::UINT8, &[bytes.len()], &bytes)?));
            }
            _ => {
                let view = PyMemoryView::from(object).map_err(|_| not_an_array(object, dtype))?;
                py.import("numpy")?.call_method1("asarray", (view,))?.cast_into()?
            }
        };
        match (dtype, dtype_of(&array)) {
            (Some(wanted), Some(found)) if wanted.is(found) => {}
            (Some(wanted), Some(found)) if wanted.in_numpy().is(found) => array = narrow(&array)?,
            (None, _) if !array.dtype().has_object() => {}
            _ => {
                let (found, wanted) =
                    (array.dtype(), dtype.map_or("plain data", |d| d.in_numpy().name));
                return Err(PyTypeError::new_err(format!(
                    "it is of {found}: convert it to {wanted}"
                )));
            }
        }
        if !array.is_c_contiguous() || !(start(&array) as usize).is_multiple_of(align) {
            // Not its own `copy`, which a subclass can replace.
            let order = [("order", "C")].into_py_dict(py)?;
            array =
                py.import("numpy")?.call_method("array", (array,), Some(&order))?.cast_into()?;
        }
        Ok(Self::Array(array))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Number(bits, bytes) => &bytemuck::bytes_of(bits)[..*bytes],
            // SAFETY: it is contiguous, and cannot be resized while this refers to it.
            Self::Array(array) => unsafe { slice::from_raw_parts(start(array), size(array)) },
        }
    }
}

#[cold]
pub fn not_whole(bytes: usize, element: &Element) -> PyErr {
    PyValueError::new_err(format!("its {bytes} bytes are not a whole number of {element}"))
}

fn not_an_array(object: &Bound<'_, PyAny>, dtype: Option<Dtype>) -> PyErr {
    let wanted = dtype.map_or("bytes or a structured NumPy array".into(), |dtype| {
        format!("a list or a NumPy array of {}", dtype.in_numpy().name)
    });
    PyTypeError::new_err(format!("it is a {}: give {wanted}", object.get_type()))
}

pub fn is_list(object: &Bound<'_, PyAny>) -> bool {
    object.is_instance_of::<PyList>() || object.is_instance_of::<PyTuple>()
}

fn flatten(
    dtype: Dtype,
    object: &Bound<'_, PyAny>,
    bytes: &mut Vec<u8>,
    depth: usize,
) -> PyResult<()> {
    if depth < MAX_AXES && is_list(object) {
        return object.try_iter()?.try_for_each(|item| flatten(dtype, &item?, bytes, depth + 1));
    }
    bytes.extend_from_slice(&bits_of(dtype, object)?.to_le_bytes()[..dtype.bytes]);
    Ok(())
}

#[inline]
fn bits_of(dtype: Dtype, object: &Bound<'_, PyAny>) -> PyResult<u64> {
    Ok(match (dtype.kind, dtype.bytes) {
        (b'f', 4) => (object.extract::<f64>()? as f32).to_bits().into(),
        (b'f', 8) => object.extract::<f64>()?.to_bits(),
        (b'f', _) => f16::from_f64(object.extract()?).to_bits().into(),
        (b'E', _) => bf16::from_f64(object.extract()?).to_bits().into(),
        (b'c', _) => return Err(PyTypeError::new_err("give complex numbers as a NumPy array")),
        (b'b', _) => object.extract::<bool>()?.into(),
        (kind, bytes) => {
            let number = object.extract::<i64>().map(i128::from).or_else(|_| object.extract())?;
            let least = if kind == b'i' { -1 << (8 * bytes - 1) } else { 0 };
            if !(least..least + (1 << (8 * bytes))).contains(&number) {
                return Err(PyOverflowError::new_err(format!(
                    "{number} does not fit {}",
                    dtype.name
                )));
            }
            number as u64
        }
    })
}

/// One `element` as a number, or as an array.
pub fn value_of(py: Python<'_>, element: &Element, bytes: &[u8]) -> PyResult<Py<PyAny>> {
    let dtype = element.dtype.unwrap_or(Dtype::UINT8);
    if !element.is_number() {
        return array_of(py, dtype, &element.shape, bytes)?.into_py_any(py);
    }
    let (mut word, spare) = ([0; 8], 64 - 8 * bytes.len());
    word[..bytes.len()].copy_from_slice(bytes);
    let bits = u64::from_le_bytes(word);
    match (dtype.kind, dtype.bytes) {
        (b'f', 4) => f32::from_bits(bits as u32).into_py_any(py),
        (b'f', 8) => f64::from_bits(bits).into_py_any(py),
        (b'f', _) => f16::from_bits(bits as u16).to_f64().into_py_any(py),
        (b'E', _) => bf16::from_bits(bits as u16).to_f64().into_py_any(py),
        (b'i', _) => ((bits << spare) as i64 >> spare).into_py_any(py),
        _ => bits.into_py_any(py),
    }
}

/// A struct of numbers with no padding, as a tuple.
pub fn fields_of(py: Python<'_>, fields: &[Element], mut bytes: &[u8]) -> PyResult<Py<PyAny>> {
    let values = fields.iter().map(|field| {
        value_of(py, field, bytes.split_off(..field.plain.bytes).expect("the struct has the field"))
    });
    PyTuple::new(py, values.collect::<PyResult<Vec<_>>>()?)?.into_py_any(py)
}

/// A run of `element` as an array.
pub fn elements_of(py: Python<'_>, element: &Element, bytes: &[u8]) -> PyResult<Py<PyAny>> {
    let mut shape = SmallVec::<[usize; 4]>::from_slice(&element.shape);
    shape.insert(0, bytes.len() / element.plain.bytes);
    array_of(py, element.dtype.unwrap_or(Dtype::UINT8), &shape, bytes)?.into_py_any(py)
}

fn array_of<'py>(
    py: Python<'py>,
    dtype: Dtype,
    shape: &[usize],
    bytes: &[u8],
) -> PyResult<Bound<'py, PyUntypedArray>> {
    new_array(py, dtype, shape, |to| {
        to.copy_from_slice(bytes);
        Ok(())
    })
}

/// An array, all of whose bytes `fill` must write. Those of `bfloat16` are then widened.
pub fn new_array<'py>(
    py: Python<'py>,
    dtype: Dtype,
    shape: &[usize],
    fill: impl FnOnce(&mut [u8]) -> PyResult<()>,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let (axes, sides) = (shape.len() as _, shape.as_ptr().cast_mut().cast());
    let description = description(py, dtype.in_numpy())?.into_dtype_ptr();
    // SAFETY: NumPy only reads the shape, and takes the reference to the description.
    let array: Bound<'py, PyUntypedArray> = unsafe {
        let array = PY_ARRAY_API.PyArray_Empty(py, axes, sides, description, 0);
        Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked()
    };
    // SAFETY: the array is contiguous, and nobody else has it yet.
    let bytes = unsafe { slice::from_raw_parts_mut(start(&array), size(&array)) };
    if dtype.is(Dtype::BFLOAT16) {
        let mut narrow = vec![0u16; bytes.len() / 4];
        fill(bytemuck::cast_slice_mut(&mut narrow))?;
        let wide = bytemuck::cast_slice_mut::<u8, u32>(bytes);
        wide.iter_mut().zip(narrow).for_each(|(wide, narrow)| *wide = u32::from(narrow) << 16);
    } else {
        fill(bytes)?;
    }
    Ok(array)
}

/// For `__array__`, which always copies. NumPy converts the type.
pub fn allow_copy(copy: Option<bool>) -> PyResult<()> {
    if copy == Some(false) {
        return Err(PyValueError::new_err("this is a copy: use `from_dlpack` to share the memory"));
    }
    Ok(())
}

/// The bits of the `bfloat16` that is nearest to each `float32`.
fn narrow<'py>(array: &Bound<'py, PyUntypedArray>) -> PyResult<Bound<'py, PyUntypedArray>> {
    let wide = array.call_method0("flatten")?.cast_into::<PyArray1<f32>>()?.to_vec()?;
    let bits = wide.into_iter().map(|wide| bf16::from_f32(wide).to_bits());
    Ok(PyArray1::from_iter(array.py(), bits).as_untyped().clone())
}

fn description(py: Python<'_>, dtype: Dtype) -> PyResult<Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; Dtype::ALL.len()] =
        [const { PyOnceLock::new() }; Dtype::ALL.len()];
    let index = Dtype::ALL.iter().position(|known| known.is(dtype)).expect("all are listed");
    let known = KNOWN[index]
        .get_or_try_init(py, || PyArrayDescr::new(py, dtype.name).map(Bound::unbind))?;
    Ok(known.bind(py).clone())
}

/// The type that a name, or a type of NumPy's or PyTorch's, stands for.
pub fn parse_dtype(object: &Bound<'_, PyAny>) -> PyResult<Dtype> {
    if let Some(dtype) = Dtype::named(object.str()?.to_str()?.trim_start_matches("torch.")) {
        return Ok(dtype);
    }
    let description = PyArrayDescr::new(object.py(), object)?;
    Dtype::named(description.getattr("name")?.extract()?).ok_or_else(|| {
        PyTypeError::new_err(format!("a buffer cannot hold {description}: view it as uint8"))
    })
}

#[inline]
fn dtype_of(array: &Bound<'_, PyUntypedArray>) -> Option<Dtype> {
    let description = array.dtype();
    let is_native = description.is_native_byteorder() != Some(false);
    Dtype::find(description.kind(), description.itemsize()).filter(|_| is_native)
}

#[inline]
fn start(array: &Bound<'_, PyUntypedArray>) -> *mut u8 {
    // SAFETY: the array is live.
    unsafe { (*numpy::npyffi::_PyArray_GET_ITEM_DATA(array.as_array_ptr())).data.cast() }
}

#[inline]
fn size(array: &Bound<'_, PyUntypedArray>) -> usize {
    array.len() * array.dtype().itemsize()
}
