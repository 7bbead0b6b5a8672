//! Keeps PyTorch from moving a borrowed tensor's memory, as `resize_` would.
//!
//! PyTorch does so for NumPy by clearing a flag in the storage, for good. Python can clear it only
//! through `Tensor.numpy`, which refuses a GPU's tensors. So this sees which byte that call clears
//! in a storage of its own, and clears the same in others.
#![allow(unsafe_code)]

use pyo3::exceptions::PyRuntimeError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::IntoPyDict;

/// The flag lies within this many bytes, which every `c10::StorageImpl` has.
const SEARCHED: usize = 72;

/// Has each later attempt to resize a `torch.UntypedStorage` raise.
pub fn forbid(storage: &Bound<'_, PyAny>) -> PyResult<()> {
    static FLAG: PyOnceLock<usize> = PyOnceLock::new();
    let flag = *FLAG.get_or_try_init(storage.py(), || find_flag(storage.py()))?;
    // SAFETY: the storage lives, and has a `bool` there, which PyTorch clears with no lock too.
    unsafe { fields(storage)?.add(flag).write(0) };
    Ok(())
}

fn fields(storage: &Bound<'_, PyAny>) -> PyResult<*mut u8> {
    Ok(storage.getattr(intern!(storage.py(), "_cdata"))?.extract::<usize>()? as *mut u8)
}

#[cold]
fn find_flag(py: Python<'_>) -> PyResult<usize> {
    let torch = py.import("torch")?;
    let kind =
        [("device", "cpu".into_pyobject(py)?.into_any()), ("dtype", torch.getattr("uint8")?)];
    let tensor = torch.call_method("empty", (1,), Some(&kind.into_py_dict(py)?))?;
    let storage = tensor.call_method0("untyped_storage")?;
    let fields = fields(&storage)?.cast::<[u8; SEARCHED]>();
    // SAFETY: the storage lives, and no other thread knows of it.
    let look = || unsafe { fields.read_volatile() };
    let before = look();
    tensor.call_method0("numpy")?;
    let after = look();
    match Vec::from_iter((0..SEARCHED).filter(|&at| (before[at], after[at]) == (1, 0)))[..] {
        [flag] if !storage.call_method0("resizable")?.is_truthy()? => Ok(flag),
        _ => Err(PyRuntimeError::new_err(
            "this version of PyTorch cannot be kept from resizing it: use a buffer instead",
        )),
    }
}
