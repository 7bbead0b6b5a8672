//! Takes other libraries' tensors by DLPack.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{DLDevice, DLDeviceType};
use dlpark::python::consumer::stream;
use dlpark::python::{DlpackStream, ImportRequest, ImportedDlpack, StreamArg};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use sentinel_pyi::Dtype;

use crate::export::KINDS;
use crate::libraries::{self, Torch};
use crate::loan::Loan;
use crate::streams::DEFAULT_STREAM;

/// Keeps a tensor's memory. Dropping it may run Python code.
pub struct Borrowed {
    pub loan: Arc<Loan>,
    pub dtype: Dtype,
    pub shape: Vec<usize>,
    /// The stream on which it becomes ready, if it is on a GPU.
    pub stream: Option<usize>,
    torch: Option<Torch>,
    _tensor: ImportedDlpack,
}

// SAFETY: DLPack lets any thread call a tensor's deleter, which is all that is done with it.
unsafe impl Send for Borrowed {}

impl Borrowed {
    /// Takes a tensor for a queue of a bus on `gpu`, or on the CPU backend.
    pub fn new(object: &Bound<'_, PyAny>, queue: u64, gpu: Option<u32>) -> PyResult<Self> {
        let request = ImportRequest::new(object.as_borrowed())?;
        let device = request.device().map_err(|_| {
            let class = object.get_type();
            PyTypeError::new_err(format!("{class} has no DLPack: give a tensor or an array"))
        })?;
        check_device(device, gpu)?;
        let ready = ReadyOn(Cell::new(DEFAULT_STREAM));
        // With `copy=False`, dlpark would refuse JAX's old form of capsule.
        let tensor = request.import(gpu.map(|_| &ready as &dyn DlpackStream), None)?;

        let view = tensor.validate().map_err(|error| PyValueError::new_err(error.to_string()))?;
        if !view.strides().is_none_or(|strides| is_contiguous(view.shape(), strides)) {
            return Err(PyValueError::new_err(
                "it is not contiguous: copy it first, as `.contiguous()` or `ascontiguousarray` does",
            ));
        }
        let found = view.dtype();
        let dtype = (KINDS.into_iter().find(|kind| kind.1 == found.code))
            .filter(|_| found.lanes == 1 && found.bits.is_multiple_of(8))
            .and_then(|(kind, _)| Dtype::find(kind, usize::from(found.bits / 8)))
            .ok_or_else(|| PyTypeError::new_err("its type is not known here: view it as uint8"))?;
        let start = view.data_ptr() as u64 + view.byte_offset();
        let shape = view.shape().iter().map(|&side| side as usize).collect();
        let torch = Torch::of(object, dtype, view.num_bytes() / dtype.bytes)?;
        let read_only = why_read_only(object, &tensor, torch.as_ref())?;
        let (bytes, is_managed) = (
            start..start + view.num_bytes() as u64,
            device.device_type == DLDeviceType::CUDAMANAGED,
        );
        let loan = Loan::open(object.py(), queue, bytes, read_only, is_managed)?;
        Ok(Self { loan, dtype, shape, stream: gpu.map(|_| ready.0.get()), torch, _tensor: tensor })
    }

    /// The tensor, if it is PyTorch's and a command has written it.
    pub fn written_torch(&self, py: Python<'_>) -> Option<Py<PyAny>> {
        let torch = self.torch.as_ref().filter(|_| self.loan.is_written());
        torch.map(|torch| torch.tensor(py))
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        self.loan.close();
    }
}

/// The stride of an axis of one element means nothing, and libraries leave any number there.
fn is_contiguous(shape: &[i64], strides: &[i64]) -> bool {
    let mut axes = shape.iter().zip(strides).rev().filter(|(side, _)| **side != 1);
    let next = |step: i64, (side, stride): (&i64, &i64)| (*stride == step).then(|| step * side);
    shape.contains(&0) || axes.try_fold(1, next).is_some()
}

fn check_device(device: DLDevice, gpu: Option<u32>) -> PyResult<()> {
    let id = device.device_id;
    let problem = match (device.device_type, gpu) {
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, None) => return Ok(()),
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, Some(gpu)) if id == gpu as i32 => {
            return Ok(());
        }
        (DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED, _) => {
            format!("it is on GPU {id}: open the bus with `backend=\"cuda\", device={id}`")
        }
        (DLDeviceType::CPU | DLDeviceType::CUDAHOST, Some(gpu)) => {
            format!("it is on the host and the bus is on GPU {gpu}: move it there, or `upload` it")
        }
        (other, _) => format!("it is on a device that the bus cannot reach, of type {}", other.0),
    };
    Err(PyValueError::new_err(problem))
}

fn why_read_only(
    object: &Bound<'_, PyAny>,
    tensor: &ImportedDlpack,
    torch: Option<&Torch>,
) -> PyResult<Option<&'static str>> {
    Ok(Some(if torch.is_some_and(|torch| torch.needs_gradient) {
        "autograd cannot follow that: borrow its `.detach()` if it need not"
    } else if tensor.flags().contains(DlpackFlags::READ_ONLY) {
        "it is read-only: borrow a copy"
    } else if tensor.flags().contains(DlpackFlags::IS_COPIED) {
        "its library gave a copy of it: write to a buffer"
    } else if torch.is_none() && libraries::is_jax_array(object)? {
        "JAX arrays are read-only: write to a buffer, and give that to `jax.dlpack.from_dlpack`"
    } else if matches!(tensor, ImportedDlpack::Legacy(_)) {
        "its library's DLPack is too old to say that it may be: upgrade that, or use a buffer"
    } else {
        return Ok(None);
    }))
}

/// Asks a producer to order the default stream after the tensor, unless it names a stream of its own.
struct ReadyOn(Cell<usize>);

// SAFETY: the default stream is always live.
unsafe impl DlpackStream for ReadyOn {
    fn as_python_arg(&self, _: Python<'_>, _: DLDevice) -> PyResult<StreamArg> {
        Ok(stream::cuda(std::ptr::null_mut()))
    }

    unsafe fn wait_for_producer(&self, _: DLDevice, producer: *mut c_void) -> PyResult<bool> {
        self.0.set((producer as usize).max(DEFAULT_STREAM));
        Ok(true)
    }
}
