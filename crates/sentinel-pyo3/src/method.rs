//! A method of `Queue` for each handler.
//!
//! PyO3 knows only methods that are written out. These are made from the table at import, with
//! CPython's calling convention that needs no tuple or dictionary.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;
use std::{ptr, slice};

use pyo3::exceptions::PyTypeError;
use pyo3::panic::PanicException;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyTuple, PyType};
use pyo3::{Borrowed, ffi};
use sentinel_host::Error;
use sentinel_kernel::internal::reflect::Lister;
use sentinel_kernel::{Command, Handler, Nop, Pod, Serves, Table};
use sentinel_pyi::{Method, Variant};

use crate::arguments::{Argument, Claims, Each};
use crate::error::{about, raise};
use crate::handle::Handle;
use crate::pending::Pending;
use crate::queue::Queue;
use crate::wait::Retry;

/// Each method, at the opcode of its first variant.
static METHODS: OnceLock<Vec<Option<Callable>>> = OnceLock::new();

type Object<'a, 'py> = Borrowed<'a, 'py, PyAny>;

struct Callable {
    method: Method,
    /// Interned, so that a call's are nearly always the same objects.
    keywords: Vec<Py<PyString>>,
}

pub fn add_to<T: Table>(class: &Bound<'_, PyType>) -> PyResult<()> {
    let py = class.py();
    let mut entries = Entries(Vec::new());
    Lister::<T>::handler::<Nop, ()>(&mut entries);
    T::list(&mut entries);
    let mut callables = Vec::new();
    for method in sentinel_pyi::methods::<T>() {
        let Variant { opcode, parameters, .. } = &method.variants[0];
        let names = Vec::from_iter(parameters.iter().map(|parameter| parameter.name.as_str()));
        let signature =
            format!("{}($self, /, {})", method.name, names.join(", ")).replace(", )", ")");
        let (_, entry) = entries.0.iter().find(|entry| entry.0 == *opcode).expect("it is listed");
        let definition = Box::leak(Box::new(ffi::PyMethodDef {
            ml_name: CString::new(&*method.name)?.into_raw(),
            ml_meth: ffi::PyMethodDefPointer { PyCFunctionFastWithKeywords: *entry },
            ml_flags: ffi::METH_FASTCALL | ffi::METH_KEYWORDS,
            ml_doc: CString::new(format!("{signature}\n--\n\n{}", method.doc()))?.into_raw(),
        }));
        // SAFETY: the definition is never freed, and its flags are those of its function.
        let descriptor = unsafe {
            Bound::from_owned_ptr_or_err(
                py,
                ffi::PyDescr_NewMethod(class.as_type_ptr(), definition),
            )
        }?;
        class.setattr(&method.name, descriptor)?;
        let keywords = names.iter().map(|name| PyString::intern(py, name).unbind()).collect();
        let index = *opcode as usize;
        callables.resize_with(callables.len().max(index + 1), || None);
        callables[index] = Some(Callable { method, keywords });
    }
    METHODS.get_or_init(|| callables);
    Ok(())
}

/// CPython tells a function nothing of which method it is, so each opcode has its own.
struct Entries(Vec<(u32, ffi::PyCFunctionFastWithKeywords)>);

impl<T: Table> Lister<T> for Entries {
    fn handler<H, R>(&mut self)
    where
        H: Command<'static> + Handler<R>,
        R: Pod,
        T: Serves<H::Key>,
    {
        unsafe extern "C" fn entry<T: Serves<Key>, Key>(
            queue: *mut ffi::PyObject,
            objects: *const *mut ffi::PyObject,
            positional: ffi::Py_ssize_t,
            keywords: *mut ffi::PyObject,
        ) -> *mut ffi::PyObject {
            // SAFETY: CPython calls it as a method of `Queue`.
            unsafe { enter(T::OPCODE, queue, objects, positional as usize, keywords) }
        }
        self.0.push((T::OPCODE, entry::<T, H::Key>));
    }
}

/// # Safety
///
/// The arguments must be those of a `METH_FASTCALL | METH_KEYWORDS` method of `Queue`.
unsafe fn enter(
    opcode: u32,
    queue: *mut ffi::PyObject,
    objects: *const *mut ffi::PyObject,
    positional: usize,
    keywords: *mut ffi::PyObject,
) -> *mut ffi::PyObject {
    // SAFETY: a method is called with the GIL. An object for each keyword follows the positional
    // ones, and an `Object` is a pointer that is not null.
    let (py, queue, keywords, objects) = unsafe {
        let py = Python::assume_attached();
        let keywords =
            Borrowed::from_ptr_or_opt(py, keywords).map(|k| k.cast_unchecked::<PyTuple>());
        let count = positional + keywords.map_or(0, |keywords| keywords.len());
        let objects = if count == 0 { &[] } else { slice::from_raw_parts(objects.cast(), count) };
        (py, Borrowed::from_ptr(py, queue).cast_unchecked::<Queue>(), keywords, objects)
    };
    let call = || {
        let callable = METHODS.get().and_then(|methods| methods[opcode as usize].as_ref());
        let (callable, arranged) = (callable.expect("the method was added"), &mut Vec::new());
        let objects = callable.arrange(objects, positional, keywords, arranged)?;
        callable.send(py, queue.get(), objects).map(Bound::into_ptr)
    };
    let panicked = |_| Err(PanicException::new_err("Sentinel has a bug: see the message above"));
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(panicked).unwrap_or_else(|error| {
        // This also drops what PyO3 has put off, not knowing of the GIL.
        Python::attach(|py| error.restore(py));
        ptr::null_mut()
    })
}

impl Callable {
    /// A call's objects in the order of the parameters: as they are, or else in `arranged`.
    #[inline(always)]
    fn arrange<'a, 'py>(
        &self,
        objects: &'a [Object<'a, 'py>],
        positional: usize,
        keywords: Option<Borrowed<'_, 'py, PyTuple>>,
        arranged: &'a mut Vec<Object<'a, 'py>>,
    ) -> PyResult<&'a [Object<'a, 'py>]> {
        let index = |given: usize| match keywords {
            Some(keywords) if given >= positional => {
                self.index_of(keywords.get_borrowed_item(given - positional)?)
            }
            _ => Ok(given),
        };
        let count = self.keywords.len();
        let is_in_order = |given: Borrowed<'_, 'py, PyTuple>| {
            given.iter_borrowed().zip(&self.keywords[positional..]).all(|(it, own)| it.is(own))
        };
        if objects.len() == count && keywords.is_none_or(is_in_order) {
            return Ok(objects);
        }
        if objects.len() > count {
            return Err(self.misuse(&format!("was given {} arguments", objects.len())));
        }
        let mut places = vec![None; count];
        for (given, &object) in objects.iter().enumerate() {
            let index = index(given)?;
            if places[index].replace(object).is_some() {
                return Err(self.misuse(&format!("was given `{}` twice", self.keywords[index])));
            }
        }
        for (place, name) in places.iter().zip(&self.keywords) {
            arranged.push(place.ok_or_else(|| self.misuse(&format!("is missing `{name}`")))?);
        }
        Ok(arranged)
    }

    #[inline]
    fn index_of(&self, keyword: Object<'_, '_>) -> PyResult<usize> {
        (self.keywords.iter().position(|own| keyword.is(own)))
            .or_else(|| self.keywords.iter().position(|own| keyword.eq(own).unwrap_or(false)))
            .ok_or_else(|| self.misuse(&format!("has no parameter `{}`", *keyword)))
    }

    #[cold]
    fn misuse(&self, problem: &str) -> PyErr {
        let names = Vec::from_iter(self.keywords.iter().map(ToString::to_string)).join(", ");
        PyTypeError::new_err(format!("{}({names}) {problem}", self.method.name))
    }

    /// The variant for the types of these handles.
    #[inline]
    fn variant(&self, objects: &[Object<'_, '_>]) -> PyResult<&Variant> {
        if let [only] = &self.method.variants[..] {
            return Ok(only);
        }
        let dtype =
            |index: usize| objects[index].cast::<Handle>().ok().map(|handle| handle.get().dtype);
        let fits = |variant: &&Variant| {
            variant
                .handles()
                .all(|(index, element)| dtype(index).is_none_or(|found| element.accepts(found)))
        };
        self.method.variants.iter().find(fits).ok_or_else(|| {
            let types = |variant: &Variant| {
                Vec::from_iter(variant.handles().map(|(_, element)| element.to_string())).join(", ")
            };
            let all = Vec::from_iter(self.method.variants.iter().map(types)).join("; or ");
            self.misuse(&format!("is not for handles of these types: give {all}"))
        })
    }

    #[inline]
    fn send<'py>(
        &'static self,
        py: Python<'py>,
        Queue(queue, shared): &Queue,
        objects: &[Object<'_, '_>],
    ) -> PyResult<Bound<'py, Pending>> {
        queue.claim()?;
        let variant = self.variant(objects)?;
        let blame = |index: usize, error| {
            about(py, &format!("`{}` of {}", self.keywords[index], self.method.name), error)
        };
        let mut arguments = Each::new();
        for (index, (parameter, object)) in variant.parameters.iter().zip(objects).enumerate() {
            Argument::add_to(&mut arguments, &parameter.kind, object, queue)
                .map_err(|error| blame(index, error))?;
        }
        let mut retry = Retry::new(queue.bus.timeout);
        loop {
            let mut open = queue.lock(py)?;
            let mut claims = Claims::default();
            let mut is_free = true;
            for (index, argument) in arguments.iter().enumerate() {
                match claims.admit(argument) {
                    Ok(free) => is_free &= free,
                    Err(error) => {
                        drop(open);
                        return Err(blame(index, error));
                    }
                }
            }
            let sent = if is_free {
                let lists = Vec::from_iter(arguments.iter().filter_map(Argument::items));
                let mut lists = lists.iter();
                let mut values = Each::new();
                arguments.iter().for_each(|argument| values.push(argument.value(&mut lists)));
                // SAFETY: each value was made for its field's form, and each handle has just been
                // admitted. The bus keeps a buffer for its commands, and the queue a borrowed tensor.
                unsafe { open.get().queue.send(variant.opcode, &values) }
            } else {
                Err(Error::Full)
            };
            drop(open);
            match sent {
                Ok(sent) => {
                    return Bound::new(
                        py,
                        Pending::new(shared.clone_ref(py), sent, &variant.returns),
                    );
                }
                Err(Error::Full) => retry.pause(py)?,
                Err(error) => return Err(raise(error)),
            }
        }
    }
}
