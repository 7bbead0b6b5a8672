//! What DLPack leaves unsaid about PyTorch, JAX and CuPy. None is imported unless the program has.

use std::sync::OnceLock;

use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyString};
use sentinel_pyi::Dtype;

use crate::resizing;

/// `module.name`, if the program has imported that.
fn imported<'py>(
    module: &Bound<'py, PyString>,
    name: &Bound<'py, PyString>,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    static MODULES: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let module = MODULES.import(module.py(), "sys", "modules")?.get_item(module)?;
    module.map_or(Ok(None), |module| module.getattr_opt(name))
}

fn is_torch_tensor(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    static CLASS: OnceLock<Py<PyAny>> = OnceLock::new();
    let py = object.py();
    if CLASS.get().is_none()
        && let Some(class) = imported(intern!(py, "torch"), intern!(py, "Tensor"))?
    {
        CLASS.get_or_init(|| class.unbind());
    }
    CLASS.get().map_or(Ok(false), |class| object.is_instance(class.bind(py)))
}

pub fn is_jax_array(object: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = object.py();
    imported(intern!(py, "jax"), intern!(py, "Array"))?
        .map_or(Ok(false), |class| object.is_instance(&class))
}

/// JAX drops an array as soon as its work is enqueued, on another stream than the one that it names.
pub fn is_called_by_jax(py: Python<'_>) -> PyResult<bool> {
    if imported(intern!(py, "jax"), intern!(py, "Array"))?.is_none() {
        return Ok(false);
    }
    let globals = py.import("sys")?.call_method0("_getframe")?.getattr("f_globals")?;
    let module = globals.call_method1("get", ("__name__",))?;
    Ok(module.str()?.to_str()?.starts_with("jax."))
}

/// CuPy's object for a stream, which destroys the stream when it goes. The others keep theirs.
pub fn owner_of_stream(py: Python<'_>, address: usize) -> PyResult<Option<Py<PyAny>>> {
    let Some(current) = imported(intern!(py, "cupy.cuda"), intern!(py, "get_current_stream"))?
    else {
        return Ok(None);
    };
    let stream = current.call0()?;
    let is_it = stream.getattr(intern!(py, "ptr"))?.eq(address)?;
    Ok(is_it.then(|| stream.unbind()))
}

/// A PyTorch tensor that is borrowed.
pub struct Torch {
    tensor: Py<PyAny>,
    /// DLPack keeps only the tensor, which `set_` or `Module.to` can give other memory.
    _storage: Py<PyAny>,
    pub needs_gradient: bool,
}

impl Torch {
    pub fn of(object: &Bound<'_, PyAny>, dtype: Dtype, len: usize) -> PyResult<Option<Self>> {
        let py = object.py();
        if !is_torch_tensor(object)? {
            return Ok(None);
        }
        // The imaginary part of a conjugate is contiguous only if it is one number.
        let is = |question| object.call_method0(question)?.is_truthy();
        if dtype.kind == b'c' && is("is_conj")? || len == 1 && is("is_neg")? {
            return Err(PyValueError::new_err("it is a lazy conjugate: give its `.clone()`"));
        }
        let storage = object.call_method0(intern!(py, "untyped_storage"))?;
        resizing::forbid(&storage)?;
        // A `resize_` that raises has changed the shape all the same.
        let number = |of: &Bound<'_, PyAny>, name| of.call_method0(name)?.extract::<usize>();
        let end = (number(object, intern!(py, "storage_offset"))? + len) * dtype.bytes;
        if len > 0 && end > number(&storage, intern!(py, "nbytes"))? {
            return Err(PyValueError::new_err("it is larger than its storage: make it anew"));
        }
        Ok(Some(Self {
            tensor: object.clone().unbind(),
            _storage: storage.unbind(),
            needs_gradient: object.getattr(intern!(py, "requires_grad"))?.is_truthy()?,
        }))
    }

    pub fn tensor(&self, py: Python<'_>) -> Py<PyAny> {
        self.tensor.clone_ref(py)
    }
}

/// Tells autograd that these were written, so that a backward pass which saved one raises.
pub fn note_writes(py: Python<'_>, tensors: Vec<Py<PyAny>>) -> PyResult<()> {
    static INCREMENT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    tensors.into_iter().try_for_each(|tensor| {
        let increment = INCREMENT.import(py, "torch.autograd.graph", "increment_version")?;
        increment.call1((tensor,)).map(drop)
    })
}
