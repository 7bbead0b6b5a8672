//! The groups and datasets of a run, which its data files and its master file share.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rust_hdf5::DatatypeMessage;
use sentinel_stream::{PixelType, Record, Shape};

/// Each group's path, and its attributes.
pub const GROUPS: [(&str, &[(&str, &str)]); 4] = [
    ("/", &[("default", "entry")]),
    ("/entry", &[("NX_class", "NXentry"), ("default", "data")]),
    ("/entry/data", &[("NX_class", "NXdata"), ("signal", "data")]),
    ("/entry/sentinel", &[("NX_class", "NXcollection")]),
];

/// A dataset with a row for each image.
pub struct Series {
    pub path: String,
    pub datatype: DatatypeMessage,
    pub row: Vec<u64>,
    /// What an element reads as if its data file cannot be opened: as a hole, and not as a dark pixel.
    pub absent: Vec<u8>,
}

impl Series {
    /// The columns of the records, the mask, and last the pixels. Readers see them grow in that
    /// order, so no image is ever without its record.
    pub fn all(shape: Shape) -> Vec<Self> {
        let series = |name: &str, datatype, row: &[u64], absent: &[u8]| Self {
            path: format!("entry/data/{name}"),
            datatype,
            row: row.into(),
            absent: absent.into(),
        };
        let pixel = match shape.pixel {
            PixelType::U8 => DatatypeMessage::u8_type(),
            PixelType::U16 => DatatypeMessage::u16_type(),
            PixelType::U32 => DatatypeMessage::u32_type(),
            PixelType::F32 => DatatypeMessage::f32_type(),
        };
        let image = [shape.height as u64, shape.width as u64];
        let columns = Record::COLUMNS
            .map(|name| series(name, DatatypeMessage::u64_type(), &[], &[u8::MAX; 8]));
        let images = [
            series("missing", DatatypeMessage::bool_type(), &image, &[1]),
            series("data", pixel, &image, &[u8::MAX; 4][..shape.pixel.bytes()]),
        ];
        columns.into_iter().chain(images).collect()
    }

    /// `first`, and then the shape of a row.
    pub fn dims(&self, first: u64) -> Vec<u64> {
        [first].iter().chain(&self.row).copied().collect()
    }

    pub fn max_dims(&self) -> Vec<Option<u64>> {
        [None].into_iter().chain(self.row.iter().copied().map(Some)).collect()
    }
}

/// A dataset that holds one string, padded with zeros so that it can be replaced in place.
pub struct Text {
    pub path: &'static str,
    pub bytes: Vec<u8>,
}

impl Text {
    fn new(path: &'static str, text: &str, room: usize) -> Self {
        let mut bytes = Vec::from(text);
        bytes.resize(room.max(text.len() + 1), 0);
        Self { path, bytes }
    }

    /// Those that are known from the start.
    pub fn opening(settings: &str, start: SystemTime) -> [Self; 3] {
        [
            Self::new("entry/program_name", concat!("sentinel ", env!("CARGO_PKG_VERSION")), 0),
            Self::new("entry/start_time", &humantime::format_rfc3339_millis(start).to_string(), 0),
            Self::new("entry/sentinel/settings", settings, 0),
        ]
    }

    /// Those that are known at the end: with `counters` as of now, or else blank.
    pub fn closing(counters: Option<&str>) -> [Self; 2] {
        let now = counters.map(|_| humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        [
            Self::new("entry/end_time", &now.unwrap_or_default(), 32),
            Self::new("entry/sentinel/counters", counters.unwrap_or("{}"), 16 << 10),
        ]
    }

    pub fn datatype(&self) -> DatatypeMessage {
        DatatypeMessage::fixed_string_utf8(self.bytes.len() as u32)
    }
}

/// Makes a file under a hidden name, and moves it to `path` once it is whole.
pub fn create_whole<T>(
    path: &Path,
    make: impl FnOnce(&Path) -> rust_hdf5::Result<T>,
) -> rust_hdf5::Result<T> {
    let mut name = std::ffi::OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    let hidden: PathBuf = path.with_file_name(name).with_added_extension("new");
    let made = make(&hidden).and_then(|made| Ok(std::fs::rename(&hidden, path).map(|()| made)?));
    made.inspect_err(|_| drop(std::fs::remove_file(&hidden)))
}
