use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use crate::files;

/// Reads parts of the images in a `uint16` array of shape `(N, height, width)` or
/// `(height, width)`, without loading the file.
#[derive(Debug)]
pub struct NpyReader {
    file: File,
    path: PathBuf,
    data_offset: u64,
    big_endian: bool,
    count: u64,
    height: usize,
    width: usize,
}

impl NpyReader {
    /// Opens `path` and checks its header and length.
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::parse(path).map_err(|error| files::error("read", path, error))
    }

    fn parse(path: &Path) -> io::Result<Self> {
        let invalid = |message: String| io::Error::new(io::ErrorKind::InvalidData, message);

        let file = File::open(path)?;
        let mut reader = BufReader::new(&file);
        let header = NpyHeader::from_reader(&mut reader)
            .map_err(|error| invalid(format!("it is not a .npy file ({error})")))?;
        let data_offset = reader.stream_position()?;

        let big_endian = match header.dtype() {
            DType::Plain(t) if t.type_char() == TypeChar::Uint && t.size_field() == 2 => {
                t.endianness() == Endianness::Big
            }
            other => {
                let found = other.descr();
                return Err(invalid(format!("its type is {found}; save it as uint16")));
            }
        };
        if header.order() == Order::Fortran {
            let advice = "it is in Fortran order; save numpy.ascontiguousarray of it";
            return Err(invalid(advice.into()));
        }
        let (count, height, width) = match *header.shape() {
            [height, width] => (1, height, width),
            [count, height, width] => (count, height, width),
            ref shape => {
                return Err(invalid(format!("its shape is {shape:?}, not (N, height, width)")));
            }
        };
        let needed = [count, height, width].into_iter().fold(2, u64::saturating_mul);
        let present = file.metadata()?.len().saturating_sub(data_offset);
        if present < needed {
            return Err(invalid(format!("it is cut off: {present} of {needed} bytes of pixels")));
        }
        let (height, width) = (height as usize, width as usize);
        Ok(Self { file, path: path.into(), data_offset, big_endian, count, height, width })
    }

    /// Images in the file.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Pixels in a row.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Rows in an image.
    pub fn height(&self) -> usize {
        self.height
    }

    /// Fills `bytes` with little-endian pixels of image `index`, from byte `offset` of it on.
    pub fn read(&self, index: u64, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        let image = index * (self.width * self.height * 2) as u64;
        self.file
            .read_exact_at(bytes, self.data_offset + image + offset as u64)
            .map_err(|error| files::error("read", &self.path, error))?;
        if self.big_endian {
            bytes.as_chunks_mut::<2>().0.iter_mut().for_each(|pixel| pixel.reverse());
        }
        Ok(())
    }
}
