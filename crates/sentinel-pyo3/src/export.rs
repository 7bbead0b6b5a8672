//! Gives memory to other libraries by DLPack, and learns when they have finished with it.
#![allow(unsafe_code)]

use dlpark::ffi::{DLDataType, DLDataTypeCode, DLDevice, DLDeviceType};
use dlpark::metadata::Dynamic;
use dlpark::python::{CudaStreamRequest, ExportRequest};
use dlpark::{DlpackFlags, Managed, ManagedTensorBase};
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use sentinel_pyi::Dtype;

pub use dlpark::python::ExportRequest as Request;

use crate::libraries;
use crate::streams::{DEFAULT_STREAM, Place, Work};

/// NumPy's letter for each kind of number, and DLPack's code.
pub(crate) const KINDS: [(u8, DLDataTypeCode); 6] = [
    (b'f', DLDataTypeCode::FLOAT),
    (b'i', DLDataTypeCode::INT),
    (b'u', DLDataTypeCode::UINT),
    (b'E', DLDataTypeCode::BFLOAT),
    (b'c', DLDataTypeCode::COMPLEX),
    (b'b', DLDataTypeCode::BOOL),
];

/// Contiguous elements.
pub struct Tensor<'a> {
    /// The address of the first.
    pub address: u64,
    /// Their type.
    pub dtype: Dtype,
    /// Their shape.
    pub shape: &'a [usize],
    /// The GPU that they are on, if they are not in the host's memory.
    pub gpu: Option<u32>,
}

/// What `__dlpack_device__` gives for memory on a GPU, or on the host.
pub fn device(gpu: Option<u32>) -> (u32, i32) {
    gpu.map_or((DLDeviceType::CPU.0, 0), |gpu| (DLDeviceType::CUDA.0, gpu as i32))
}

/// The work that may still use an array which is gone.
#[derive(Default)]
pub struct Uses(Vec<Work>);

impl Uses {
    /// Adds those of another array.
    pub fn append(&mut self, mut other: Self) {
        self.0.append(&mut other.0);
    }

    /// Whether there is none, as for an array on the host.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all of it has finished.
    pub fn are_over(&mut self) -> bool {
        self.0.retain_mut(|work| !work.is_over());
        self.0.is_empty()
    }
}

/// Lives as long as the other library's array.
struct Guard<F: FnOnce(Uses)> {
    place: Option<Place>,
    when_gone: Option<F>,
}

impl<F: FnOnce(Uses)> Drop for Guard<F> {
    fn drop(&mut self) {
        let uses = Uses(Vec::from_iter(self.place.take().map(Work::of)));
        self.when_gone.take().expect("only taken here")(uses);
    }
}

impl Tensor<'_> {
    /// Answers `__dlpack__`. `when_gone` is called once, on any thread and perhaps without the GIL:
    /// when the consumer has dropped its array, or at once if this fails.
    ///
    /// # Safety
    ///
    /// The elements must be ready, and be the consumer's to read and write until the uses that
    /// `when_gone` is given are over.
    pub unsafe fn export<'py>(
        &self,
        py: Python<'py>,
        request: &ExportRequest<'py>,
        when_gone: impl FnOnce(Uses) + Send + 'static,
    ) -> PyResult<Py<PyAny>> {
        let mut guard = Box::new(Guard { place: None, when_gone: Some(when_gone) });
        if let Some(gpu) = self.gpu {
            guard.place = match request.cuda_stream()? {
                _ if libraries::is_called_by_jax(py)? => Some(Place::Device(gpu)),
                CudaStreamRequest::NoSync => None,
                CudaStreamRequest::Pointer(address) => {
                    let owner = libraries::owner_of_stream(py, address)?;
                    Some(Place::Stream { gpu, address, owner })
                }
                _ => Some(Place::Stream { gpu, address: DEFAULT_STREAM, owner: None }),
            };
        }
        let guard = std::cell::Cell::new(Some(guard));
        let take = || guard.take().expect("one form is made");
        request.export_zero_copy(
            py,
            self.device(),
            DlpackFlags::empty(),
            || self.managed(take()),
            || self.managed(take()),
        )
    }

    fn device(&self) -> DLDevice {
        let (device_type, device_id) = device(self.gpu);
        DLDevice { device_type: DLDeviceType(device_type), device_id }
    }

    fn managed<M: ManagedTensorBase>(
        &self,
        guard: Box<impl Send + 'static>,
    ) -> PyResult<Managed<M>> {
        let (_, code) =
            KINDS.into_iter().find(|kind| kind.0 == self.dtype.kind).expect("all are listed");
        let prepared = Dynamic::compact(self.shape).prepare_as::<M>();
        let mut tensor =
            prepared.map_err(|error| PyBufferError::new_err(error.to_string()))?.initialize(guard);
        tensor.set_data(self.address as *mut _).set_device(self.device());
        tensor.set_dtype(DLDataType::scalar(code, 8 * self.dtype.bytes as u8));
        // SAFETY: promised to `export`.
        Ok(unsafe { tensor.finish() })
    }
}
