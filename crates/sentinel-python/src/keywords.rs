//! Python's keywords as the command line's flags, and its errors as exceptions.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::sync::LazyLock;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyTuple};
use sentinel_cli::embedded::{EmbeddedPipeline, EmbeddedReceiver, Settings};
use sentinel_pyo3::error::Error;

fn keyword(flag: &str) -> String {
    if flag == "from" { "from_".into() } else { flag.replace('-', "_") }
}

/// Each keyword with its help.
pub fn describe(settings: &Settings) -> BTreeMap<String, String> {
    settings.list().map(|(flag, help)| (keyword(flag), in_keywords(&help))).collect()
}

/// `True` is a flag with no value, and `False` and `None` are no flag.
pub fn flags(settings: &Settings, keywords: Option<&Bound<'_, PyDict>>) -> PyResult<Vec<OsString>> {
    let mut flags = Vec::new();
    for (key, value) in keywords.into_iter().flatten() {
        let key = key.to_string();
        let Some((flag, _)) = settings.list().find(|(flag, _)| keyword(flag) == key) else {
            let known = Vec::from_iter(describe(settings).into_keys()).join(", ");
            return Err(PyTypeError::new_err(format!("`{key}` is not a setting: use {known}")));
        };
        if value.getattr_opt("ndim")?.is_some_and(|axes| axes.gt(0).unwrap_or(false)) {
            return Err(PyTypeError::new_err(format!(
                "`{key}` takes no array: give a list, or for a map the path of a .npy file"
            )));
        }
        let mut word = OsString::from(format!("--{flag}"));
        match value.cast::<PyBool>() {
            Ok(is_on) if is_on.is_true() => {}
            Err(_) if !value.is_none() => word.extend(["=".into(), text(&value)?]),
            _ => continue,
        }
        flags.push(word);
    }
    Ok(flags)
}

fn text(value: &Bound<'_, PyAny>) -> PyResult<OsString> {
    if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        let items = value.try_iter()?.map(|item| Ok(item?.to_string()));
        return Ok(items.collect::<PyResult<Vec<_>>>()?.join(",").into());
    }
    Ok(value
        .extract::<PathBuf>()
        .map_or_else(|_| value.to_string().into(), PathBuf::into_os_string))
}

/// A message with keywords in place of its flags.
fn in_keywords(message: &str) -> String {
    static FLAGS: LazyLock<Vec<String>> = LazyLock::new(|| {
        let all = [EmbeddedPipeline::settings(), EmbeddedReceiver::settings()];
        all.iter().flat_map(Settings::list).map(|(flag, _)| flag.to_owned()).collect()
    });
    let words = message.split_inclusive(|c: char| !c.is_alphanumeric() && !"-_/".contains(c));
    String::from_iter(words.map(|word| {
        let (name, rest) =
            word.split_at(word.trim_end_matches(|c: char| !c.is_alphanumeric()).len());
        match name.strip_prefix("--").filter(|flag| FLAGS.iter().any(|known| known == flag)) {
            Some(flag) => keyword(flag) + rest,
            None => word.into(),
        }
    }))
}

/// The exception for a stream that could not be opened.
pub fn refusal(error: anyhow::Error) -> PyErr {
    exception(&error, PyValueError::new_err)
}

/// The exception for a stream that could not go on.
pub fn failure(error: anyhow::Error) -> PyErr {
    exception(&error, Error::new_err)
}

fn exception(error: &anyhow::Error, otherwise: fn(String) -> PyErr) -> PyErr {
    use sentinel_stream::Error::{Bus, File, NoCapNetRaw, System};
    let message = in_keywords(&format!("{error:#}"));
    match (error.downcast_ref(), error.downcast_ref::<io::Error>(), error.downcast_ref()) {
        (Some(File(cause) | System { cause, .. }), ..) | (_, Some(cause), _) => {
            io::Error::new(cause.kind(), message).into()
        }
        (Some(NoCapNetRaw), ..) => io::Error::new(io::ErrorKind::PermissionDenied, message).into(),
        (Some(Bus(error)), ..) | (.., Some(error)) => sentinel_pyo3::error::raise(error.clone()),
        _ => otherwise(message),
    }
}
