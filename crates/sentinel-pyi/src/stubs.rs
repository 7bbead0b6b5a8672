//! Type stubs: those that every module has, and a line for each handler.

use std::path::PathBuf;
use std::{env, fs};

use sentinel_kernel::Table;

use crate::element::{Dtype, Element};
use crate::signature::{COMMON, Kind, Method, Returns, Variant, methods};

/// The line of the common stubs that the handlers replace.
const HANDLERS: &str = "    # The handlers.\n";

/// For `build.rs`: leaves `__init__.pyi` and `py.typed` in `OUT_DIR`, from where maturin takes them.
///
/// # Panics
///
/// Outside a build script.
pub fn write<T: Table>() {
    write_with::<T>("");
}

/// As [`write()`], for a module that has `more` than the bus.
pub fn write_with<T: Table>(more: &str) {
    let folder = PathBuf::from(env::var_os("OUT_DIR").expect("this is for a build script"));
    for (name, text) in [("__init__.pyi", stubs::<T>() + more), ("py.typed", String::new())] {
        fs::write(folder.join(name), text).expect("OUT_DIR is writable");
    }
    println!("cargo::rerun-if-changed=build.rs");
}

/// The stubs of table `T`'s module.
pub fn stubs<T: Table>() -> String {
    COMMON.replace(HANDLERS, &String::from_iter(methods::<T>().iter().map(stub)))
}

fn stub(method: &Method) -> String {
    let union = |hint: &dyn Fn(&Variant) -> String| {
        let mut hints = Vec::from_iter(method.variants.iter().map(hint));
        hints.sort();
        hints.dedup();
        hints.join(" | ")
    };
    let parameters = method.variants[0].parameters.iter().enumerate().map(|(index, parameter)| {
        format!(
            ", {}: {}",
            parameter.name,
            union(&|variant| takes(&variant.parameters[index].kind))
        )
    });
    let (name, parameters) = (&method.name, String::from_iter(parameters));
    let gives = union(&|variant| gives(&variant.returns));
    let doc = method.doc().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\n        ");
    format!("    def {name}(self{parameters}) -> Pending[{gives}]:\n        \"\"\"{doc}\"\"\"\n")
}

fn takes(kind: &Kind) -> String {
    match kind {
        Kind::Value(element) if element.is_number() => number(element).into(),
        Kind::Value(_) | Kind::Slice(_) => "ArrayLike".into(),
        Kind::Out(_) => "int".into(),
        Kind::Handle(..) => "Handle".into(),
        Kind::List(item, _) => format!("Sequence[{}]", takes(item)),
    }
}

fn gives(returns: &Returns) -> String {
    match returns {
        Returns::Nothing => "None".into(),
        Returns::Fields(fields) => {
            format!("tuple[{}]", Vec::from_iter(fields.iter().map(number)).join(", "))
        }
        Returns::Reply(element) if element.is_number() => number(element).into(),
        Returns::Reply(element) | Returns::Elements(element) => {
            format!("NDArray[numpy.{}]", element.dtype.unwrap_or(Dtype::UINT8).in_numpy().name)
        }
    }
}

fn number(element: &Element) -> &'static str {
    if element.dtype.is_some_and(|dtype| b"iu".contains(&dtype.kind)) { "int" } else { "float" }
}
