use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use crate::{PixelType, files};

/// Reads parts of the images in an array of shape `(N, height, width)` or `(height, width)`,
/// without loading the file.
#[derive(Debug)]
pub struct NpyReader {
    file: File,
    path: PathBuf,
    data_offset: u64,
    /// The kind of each number, and its bytes.
    number: (TypeChar, usize),
    big_endian: bool,
    order: Order,
    count: u64,
    height: usize,
    width: usize,
}

fn invalid(message: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, message)
}

impl NpyReader {
    /// Opens an array of one of the [`PixelType`]s, and checks its header and length.
    pub fn open(path: &Path) -> io::Result<Self> {
        let reader = Self::open_any(path)?;
        let problem = if reader.pixel_type().is_none() {
            let (kind, bytes) = reader.number;
            format!("its type is {kind}{bytes}; save it as uint8, uint16, uint32 or float32")
        } else if reader.order == Order::Fortran {
            "it is in Fortran order; save numpy.ascontiguousarray of it".into()
        } else {
            return Ok(reader);
        };
        Err(files::error("read", path, invalid(problem)))
    }

    /// Opens an array of any real type and order, for [`to_f32`](Self::to_f32).
    pub(crate) fn open_any(path: &Path) -> io::Result<Self> {
        Self::parse(path).map_err(|error| files::error("read", path, error))
    }

    fn parse(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut reader = BufReader::new(&file);
        let header = NpyHeader::from_reader(&mut reader)
            .map_err(|error| invalid(format!("it is not a .npy file ({error})")))?;
        let data_offset = reader.stream_position()?;

        let is_real = |kind, bytes| match kind {
            TypeChar::Uint | TypeChar::Int => matches!(bytes, 1 | 2 | 4 | 8),
            _ => kind == TypeChar::Float && matches!(bytes, 4 | 8),
        };
        let (number, big_endian) = match header.dtype() {
            DType::Plain(t) if is_real(t.type_char(), t.size_field()) => {
                ((t.type_char(), t.size_field() as usize), t.endianness() == Endianness::Big)
            }
            other => {
                let found = other.descr();
                return Err(invalid(format!("its type is {found}; save it as uint16 or float32")));
            }
        };
        let (count, height, width) = match *header.shape() {
            [height, width] => (1, height, width),
            [count, height, width] => (count, height, width),
            ref shape => {
                return Err(invalid(format!("its shape is {shape:?}, not (N, height, width)")));
            }
        };
        let needed = [count, height, width].into_iter().fold(number.1 as u64, u64::saturating_mul);
        let present = file.metadata()?.len().saturating_sub(data_offset);
        if present < needed {
            return Err(invalid(format!("it is cut off: {present} of {needed} bytes of pixels")));
        }
        let (height, width, order) = (height as usize, width as usize, header.order());
        Ok(Self {
            file,
            path: path.into(),
            data_offset,
            number,
            big_endian,
            order,
            count,
            height,
            width,
        })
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

    /// The type of the pixels.
    pub fn pixel(&self) -> PixelType {
        self.pixel_type().expect("`open` has checked it")
    }

    /// Fills `bytes` with whole little-endian pixels of image `index`, from byte `offset` of it on.
    pub fn read(&self, index: u64, offset: usize, bytes: &mut [u8]) -> io::Result<()> {
        let image = index * (self.width * self.height * self.number.1) as u64;
        self.file
            .read_exact_at(bytes, self.data_offset + image + offset as u64)
            .map_err(|error| files::error("read", &self.path, error))?;
        if self.big_endian {
            bytes.chunks_exact_mut(self.number.1).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    /// The whole array, in C order.
    pub(crate) fn to_f32(&self) -> io::Result<Vec<f32>> {
        let (count, pixels, (kind, size)) =
            (self.count as usize, self.width * self.height, self.number);
        let mut bytes = vec![0; count * pixels * size];
        self.read(0, 0, &mut bytes)?;
        let value = |index: usize| {
            let (plane, row, column) =
                (index / pixels, index % pixels / self.width, index % self.width);
            let stored = match self.order {
                Order::C => index,
                Order::Fortran => (column * self.height + row) * count + plane,
            };
            // In the high bytes of a word, where a shift extends its sign.
            let mut word = [0; 8];
            word[8 - size..].copy_from_slice(&bytes[stored * size..][..size]);
            let (word, spare) = (u64::from_le_bytes(word), 64 - 8 * size);
            match (kind, size) {
                (TypeChar::Float, 4) => f32::from_bits((word >> spare) as u32),
                (TypeChar::Float, _) => f64::from_bits(word) as f32,
                (TypeChar::Int, _) => (word.cast_signed() >> spare) as f32,
                _ => (word >> spare) as f32,
            }
        };
        Ok((0..count * pixels).map(value).collect())
    }

    fn pixel_type(&self) -> Option<PixelType> {
        match self.number {
            (TypeChar::Uint, 1) => Some(PixelType::U8),
            (TypeChar::Uint, 2) => Some(PixelType::U16),
            (TypeChar::Uint, 4) => Some(PixelType::U32),
            (TypeChar::Float, 4) => Some(PixelType::F32),
            _ => None,
        }
    }
}
