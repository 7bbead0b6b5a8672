//! The names of a store's files, and the checks that spare other files.

use std::ffi::OsStr;
use std::fs;
use std::io;
use std::num::NonZeroU64;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};
use sentinel_stream::files;
use sentinel_stream::npy::NpyWriter;

use crate::Error;

const HDF5_EXTENSIONS: [&str; 6] = ["h5", "hdf5", "hdf", "he5", "nxs", "nx5"];
/// Names that promise a format which is not written.
const OTHER_EXTENSIONS: [&str; 21] = [
    "avi", "bz2", "cbf", "csv", "edf", "fits", "gz", "jpeg", "jpg", "json", "mat", "mp4", "mrc",
    "npz", "pcap", "png", "raw", "tif", "tiff", "zarr", "zst",
];
const NUMBER: &str = "{n}";

/// The format of a store's files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// NumPy arrays.
    Npy,
    /// NeXus-style HDF5 with bitshuffle-LZ4.
    Hdf5,
}

/// Where a store writes. Making one touches no file, and finds what would make the writing fail.
#[derive(Clone, Debug)]
pub struct Destination {
    path: PathBuf,
    /// What stands before and after `{n}` in the file's name.
    pattern: Option<(String, String)>,
    format: Format,
    pub(crate) overwrite: bool,
    pub(crate) images_per_file: Option<NonZeroU64>,
}

impl Destination {
    /// The extension of `path` picks the format. With `{n}` in the file's name, each run takes the
    /// number after the highest that is in use.
    pub fn new(
        path: &Path,
        overwrite: bool,
        images_per_file: Option<NonZeroU64>,
    ) -> Result<Self, Error> {
        let refusal = |why: &str| Error::Usage(format!("cannot write {}: {why}", path.display()));
        let is_special = fs::metadata(path).is_ok_and(|found| !found.is_file());
        let is_stream = path == "-" || folder(path) == "/dev" || folder(path) == "/dev/fd";
        if is_special || is_stream || path.as_os_str().as_bytes().ends_with(b"/") {
            return Err(refusal("the output must be a regular file"));
        }
        let name = path.file_name().ok_or_else(|| refusal("it has no file name"))?;
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        if OTHER_EXTENSIONS.contains(&&*extension) {
            return Err(refusal("the formats are HDF5 (.h5) and NumPy (.npy)"));
        }
        let format =
            if HDF5_EXTENSIONS.contains(&&*extension) { Format::Hdf5 } else { Format::Npy };
        if images_per_file.is_some() && (format != Format::Hdf5 || name.to_str().is_none()) {
            return Err(refusal("--images-per-file needs a UTF-8 name that ends in .h5"));
        }
        let pattern = name.to_str().and_then(|name| name.split_once(NUMBER));
        let rest = path.to_string_lossy().replacen(NUMBER, "", pattern.iter().len());
        let has_other_field = rest.contains(NUMBER) || rest.contains("{n:") || rest.contains("{N}");
        if has_other_field {
            return Err(refusal("a pattern has {n} once, just so, in the file's own name"));
        }
        if pattern.is_some() && overwrite {
            return Err(refusal("a name with {n} replaces nothing, so leave out --overwrite"));
        }
        let pattern = pattern.map(|(before, after)| (before.into(), after.into()));
        // An HDF5 file is replaced by renaming, which would take a link's place and not its target's.
        let is_link = format == Format::Hdf5 && overwrite && path.is_symlink();
        let path = if is_link {
            fs::canonicalize(path).map_err(|cause| files::error("write", path, cause))?
        } else {
            path.into()
        };
        let destination = Self { path, pattern, format, overwrite, images_per_file };
        destination.check()?;
        Ok(destination)
    }

    /// The format that the name asks for.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Fails if writing would replace `input`, under any of its names.
    pub fn spare(&self, input: &Path) -> Result<(), Error> {
        let identity = |path: &Path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
        let files = self.existing(&self.next_name()?)?;
        match files.iter().find(|file| identity(file).is_some_and(|id| identity(input) == Some(id)))
        {
            Some(file) => {
                Err(Error::Usage(format!("cannot write {}: it is also an input", file.display())))
            }
            None => Ok(()),
        }
    }

    fn check(&self) -> io::Result<()> {
        let writable = |path: &Path, flags| {
            access(path, flags).map_err(|errno| files::error("write", &self.path, errno.into()))
        };
        writable(folder(&self.path), AccessFlags::W_OK | AccessFlags::X_OK)?;
        self.existing(&self.next_name()?)?.iter().try_for_each(|file| match self.overwrite {
            true => writable(file, AccessFlags::W_OK),
            false => Err(files::exists(file)),
        })
    }

    /// Whether each run has files of its own.
    pub(crate) fn is_pattern(&self) -> bool {
        self.pattern.is_some()
    }

    /// The name for the next run.
    pub(crate) fn next_name(&self) -> io::Result<PathBuf> {
        let Some((before, after)) = &self.pattern else {
            return Ok(self.path.clone());
        };
        let name = |number: u64| self.path.with_file_name(format!("{before}{number}{after}"));
        let used = numbered(folder(&self.path), before.as_bytes(), after.as_bytes())?;
        let mut number = used.iter().map(|&(number, _)| u64::from(number)).max().unwrap_or(0) + 1;
        while !self.existing(&name(number))?.is_empty() {
            number += 1;
        }
        Ok(name(number))
    }

    /// The files that are in the way of a run called `path`.
    pub(crate) fn existing(&self, path: &Path) -> io::Result<Vec<PathBuf>> {
        let mut paths = match self.format {
            Format::Npy => NpyWriter::paths(path).into(),
            Format::Hdf5 => vec![path.into()],
        };
        paths.retain(|path| path.symlink_metadata().is_ok());
        if self.images_per_file.is_some() {
            let (before, after) = around_part_number(path);
            let parts = numbered(folder(path), before.as_bytes(), after.as_bytes())?;
            paths.extend(parts.into_iter().filter_map(|(number, found)| {
                (found.file_name() == part(path, number.into()).file_name()).then_some(found)
            }));
        }
        Ok(paths)
    }
}

/// Data file `number`, from 1, of the run called `path`: `run_data_000001.h5` for `run.h5`.
pub(crate) fn part(path: &Path, number: u64) -> PathBuf {
    let (before, after) = around_part_number(path);
    path.with_file_name(format!("{before}{number:06}{after}"))
}

fn around_part_number(path: &Path) -> (String, String) {
    let text = |name: Option<&OsStr>| name.unwrap_or_default().to_string_lossy().into_owned();
    (text(path.file_stem()) + "_data_", format!(".{}", text(path.extension())))
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| *parent != "").unwrap_or(Path::new("."))
}

/// The files in `folder` whose name is a number between `before` and `after`.
fn numbered(folder: &Path, before: &[u8], after: &[u8]) -> io::Result<Vec<(u32, PathBuf)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(|cause| files::error("list", folder, cause))? {
        let entry = entry?;
        let name = entry.file_name();
        let digits = name.as_bytes().strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
        let number = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        found.extend(number.map(|number| (number, entry.path())));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_with(names: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        names.iter().for_each(|name| fs::write(folder.path().join(name), "").unwrap());
        folder
    }

    #[test]
    fn a_pattern_takes_the_number_after_the_highest() {
        let folder = folder_with(&["run_1.h5", "run_007.h5", "run_8_data_000002.h5", "run_x.h5"]);
        let path = folder.path().join("run_{n}.h5");
        let next = |per_file| {
            Destination::new(&path, false, NonZeroU64::new(per_file)).unwrap().next_name()
        };
        assert_eq!(next(0).unwrap(), folder.path().join("run_8.h5"));
        assert_eq!(next(5).unwrap(), folder.path().join("run_9.h5"));
    }

    #[test]
    fn what_cannot_work_is_refused() {
        let folder = folder_with(&["a.facts.npy", "b_data_000003.h5"]);
        nix::unistd::mkfifo(&folder.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for (name, overwrite, per_file, why) in [
            ("/dev/null", true, 0, "regular file"),
            ("pipe", true, 0, "regular file"),
            ("", true, 0, "regular file"),
            ("none/a.h5", false, 0, "No such file"),
            ("a.TIFF", false, 0, "the formats are"),
            ("a.npy", false, 0, "a.facts.npy exists"),
            ("b.h5", false, 9, "b_data_000003.h5 exists"),
            ("c.npy", false, 9, "ends in .h5"),
            ("{n}/a.h5", false, 0, "own name"),
            ("a{n:04}.h5", false, 0, "just so"),
            ("a{n}.h5", true, 0, "replaces nothing"),
        ] {
            let made =
                Destination::new(&folder.path().join(name), overwrite, NonZeroU64::new(per_file));
            let message = made.unwrap_err().to_string();
            assert!(message.contains(why), "{name}: {message}");
        }
    }

    #[test]
    fn a_link_leads_to_the_file_that_is_replaced() {
        let folder = folder_with(&["target.h5"]);
        let link = folder.path().join("link.h5");
        std::os::unix::fs::symlink("target.h5", &link).unwrap();
        let destination = Destination::new(&link, true, None).unwrap();
        assert!(destination.next_name().unwrap().ends_with("target.h5"));
    }

    #[test]
    fn an_input_is_known_under_another_name() {
        let folder = folder_with(&["input", "other"]);
        let path = |name| folder.path().join(name);
        fs::hard_link(path("input"), path("a.sequences.npy")).unwrap();
        let destination = Destination::new(&path("a.npy"), true, None).unwrap();
        assert!(destination.spare(&path("input")).is_err());
        assert!(destination.spare(&path("other")).and(destination.spare(&path("none"))).is_ok());
    }
}
