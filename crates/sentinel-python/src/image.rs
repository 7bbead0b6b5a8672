//! `Image`: pixels in a slot, with their numbers and times.

use std::sync::Arc;

use pyo3::prelude::*;
use sentinel_host::{Error, Memory};
use sentinel_pyo3::error::raise;
use sentinel_pyo3::export::{self, Request, Tensor};
use sentinel_pyo3::{Dtype, allow_copy, new_array};
use sentinel_stream::{PixelType, Record};

use crate::returns::Slot;

/// An image, as a DLPack tensor. It keeps its slot for as long as it, or an array on it, lives.
#[pyclass(frozen)]
pub struct Image {
    slot: Arc<Slot>,
    record: Record,
}

impl Image {
    pub fn new(slot: Arc<Slot>) -> Self {
        Self { record: slot.delivery().image.record(), slot }
    }

    fn pixel(&self) -> Dtype {
        let pixel = self.slot.delivery().shape.pixel;
        let kind = if pixel == PixelType::F32 { b'f' } else { b'u' };
        Dtype::find(kind, pixel.bytes()).expect("NumPy has each type of pixel")
    }

    fn sides(&self) -> [usize; 2] {
        let shape = self.slot.delivery().shape;
        [shape.height, shape.width]
    }

    fn gpu(&self) -> Option<u32> {
        let delivery = self.slot.delivery();
        delivery.gpu.filter(|_| delivery.image.slot().memory() == Memory::Device)
    }
}

#[pymethods]
impl Image {
    /// Rises by one for each image, lost ones included.
    #[getter]
    fn sequence(&self) -> u64 {
        self.record.sequence
    }

    /// The number that its source gave it.
    #[getter]
    fn source_sequence(&self) -> u64 {
        self.record.source_sequence
    }

    /// How often the source had restarted before it.
    #[getter]
    fn run(&self) -> u64 {
        self.record.facts.run
    }

    /// When its first packet arrived, in nanoseconds since 1970.
    #[getter]
    fn arrival_ns(&self) -> u64 {
        self.record.facts.arrival_ns
    }

    /// The source's own stamp, if its format has one.
    #[getter]
    fn source_time(&self) -> Option<u64> {
        self.record.facts.source_time
    }

    /// The pixels that never came, as (start, end) in row-major order.
    #[getter]
    fn missing(&self) -> Vec<(u32, u32)> {
        self.record.facts.missing.iter().map(|range| (range.start, range.end)).collect()
    }

    #[getter]
    fn shape(&self) -> (usize, usize) {
        self.sides().into()
    }

    #[getter]
    fn dtype(&self) -> &'static str {
        self.pixel().name
    }

    /// A copy of the pixels on the host.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let slot = self.slot.delivery().image.slot();
        let copy = |to: &mut [u8]| slot.slice(..).cast::<u8>()?.slice(..to.len()).copy_to(to);
        new_array(py, self.pixel(), &self.sides(), |to| py.detach(|| copy(to)).map_err(raise))
            .map(Bound::into_any)
    }

    #[pyo3(signature = (dtype=None, copy=None))]
    fn __array__<'py>(
        &self,
        py: Python<'py>,
        #[expect(unused_variables)] dtype: Option<&Bound<'py, PyAny>>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        allow_copy(copy).and_then(|()| self.numpy(py))
    }

    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    #[allow(unsafe_code)]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<'py, PyAny>>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Py<PyAny>> {
        if self.slot.is_forked() {
            return Err(raise(Error::Forked));
        }
        let request = Request::parse(stream, max_version, dl_device, copy)?;
        let (slot, address) = (Arc::clone(&self.slot), self.slot.delivery().image.slot().address());
        let tensor = Tensor { address, dtype: self.pixel(), shape: &self.sides(), gpu: self.gpu() };
        // SAFETY: an image is delivered whole, and nothing else uses its slot until it is returned.
        unsafe { tensor.export(py, &request, move |uses| slot.add(uses)) }
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        export::device(self.gpu())
    }

    fn __repr__(&self) -> String {
        format!("<Image {} of {}>", self.record.sequence, self.slot.delivery().shape)
    }
}
