//! A table's handlers as Python methods.

use std::fmt::Write;

use heck::ToSnakeCase;
use sentinel_kernel::internal::reflect::{Form, Lister, Plain, Usage};
use sentinel_kernel::{Command, Handler, Nop, Pod, Serves, Table};

use crate::element::Element;

/// The stubs that every module has.
pub(crate) const COMMON: &str = include_str!("module.pyi");

/// Whether a bus has a method or a property of this name already.
fn is_built_in(name: &str) -> bool {
    let (_, queue_and_bus) = COMMON.split_once("class Queue").expect("the stubs have a queue");
    queue_and_bus.contains(&format!("def {name}("))
}

const KEYWORDS: &str = "and as assert async await break class continue def del elif else except \
    finally for from global if import in is lambda nonlocal not or pass raise return self try while \
    with yield";

/// What a parameter takes. Each is the [`Form`] of the same name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Value(Element),
    Slice(Element),
    Out(Element),
    Handle(Element, Usage),
    List(Box<Kind>, usize),
}

impl Kind {
    fn of(form: Form) -> Self {
        match form {
            Form::Value(plain) => Self::Value(plain.into()),
            Form::Slice(plain) => Self::Slice(plain.into()),
            Form::Out(plain) => Self::Out(plain.into()),
            Form::Handle(plain, usage) => Self::Handle(plain.into(), usage),
            Form::List(item, most) => Self::List(Self::of(*item).into(), most),
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Value(element) => element.to_string(),
            Self::Slice(element) => format!("array of {element}, copied"),
            Self::Out(element) => format!("how many {element} to return"),
            Self::Handle(element, Usage::Read) => format!("handle of {element}, read"),
            Self::Handle(element, _) => format!("handle of {element}, written"),
            Self::List(item, most) => format!("up to {most}, each {}", item.describe()),
        }
    }
}

/// A field of a command.
#[derive(Clone, Debug)]
pub struct Parameter {
    /// Its keyword.
    pub name: String,
    /// What it takes.
    pub kind: Kind,
    doc: String,
}

/// What waiting for a command gives.
#[derive(Clone, Debug)]
pub enum Returns {
    /// `None`.
    Nothing,
    /// The handler's reply.
    Reply(Element),
    /// A tuple, for a reply that is a struct whose fields are known.
    Fields(Vec<Element>),
    /// An array of what it wrote to its `Out`.
    Elements(Element),
}

impl Returns {
    /// `Pod` does not show a struct's fields, so only those of the stock handlers' are known.
    fn of_reply(reply: Plain) -> Self {
        match reply.name {
            "sentinel_ops::argmax::Peak" => {
                Self::Fields(vec![Plain::of::<f32>().into(), Plain::of::<u32>().into()])
            }
            _ => Self::Reply(reply.into()),
        }
    }
}

/// One handler of a table.
#[derive(Clone, Debug)]
pub struct Variant {
    /// Its number in the table.
    pub opcode: u32,
    /// Its fields in order.
    pub parameters: Vec<Parameter>,
    /// What it gives.
    pub returns: Returns,
    spelling: &'static str,
    doc: String,
}

impl Variant {
    /// Each parameter that is a handle, by its index.
    pub fn handles(&self) -> impl Iterator<Item = (usize, &Element)> {
        self.parameters.iter().enumerate().filter_map(|(index, parameter)| match &parameter.kind {
            Kind::Handle(element, _) => Some((index, element)),
            _ => None,
        })
    }

    /// Whether a call's handles can say which of the two it is for.
    fn is_overload_of(&self, other: &Self) -> bool {
        let names =
            |variant: &Self| Vec::from_iter(variant.parameters.iter().map(|p| p.name.clone()));
        let differ = |((i, a), (j, b)): ((usize, &Element), (usize, &Element))| {
            i == j && a.dtype.is_some_and(|dtype| !b.accepts(dtype))
        };
        names(self) == names(other) && self.handles().zip(other.handles()).any(differ)
    }

    /// Its type's name alone, with no path or arguments.
    fn stem(&self) -> &'static str {
        let path = self.spelling.split('<').next().unwrap_or_default();
        path.rsplit("::").next().unwrap_or_default()
    }
}

/// The instances of a generic handler that the types of their handles tell apart, or one handler.
#[derive(Clone, Debug)]
pub struct Method {
    /// Its name in Python.
    pub name: String,
    /// At least one. All have the same keywords.
    pub variants: Vec<Variant>,
}

impl Method {
    /// The docstring: the doc comments of the command and its fields, with their types.
    pub fn doc(&self) -> String {
        let mut doc = self.variants[0].doc.clone();
        for (index, parameter) in self.variants[0].parameters.iter().enumerate() {
            let kinds =
                self.variants.iter().map(|variant| variant.parameters[index].kind.describe());
            let mut kinds = Vec::from_iter(kinds);
            kinds.dedup();
            let heading = if index == 0 { "\n\nArgs:" } else { "" };
            let (name, kinds, text) = (&parameter.name, kinds.join("; or "), &parameter.doc);
            let _ = write!(doc, "{heading}\n    {name} ({kinds}): {}", text.replace('\n', " "));
        }
        doc.trim().to_owned()
    }
}

/// The methods of table `T`, the no-op first.
///
/// # Panics
///
/// If two handlers would have one name.
pub fn methods<T: Table>() -> Vec<Method> {
    let mut all = Variants(Vec::new());
    Lister::<T>::handler::<Nop, ()>(&mut all);
    T::list(&mut all);
    let (mut rest, mut methods) = (all.0, Vec::<Method>::new());
    while let Some(stem) = rest.first().map(Variant::stem) {
        let family = Vec::from_iter(rest.extract_if(.., |variant| variant.stem() == stem));
        let overloads = |(i, a): (usize, &Variant)| family[..i].iter().all(|b| a.is_overload_of(b));
        if family.iter().enumerate().all(overloads) {
            methods.push(Method { name: method_name(stem), variants: family });
        } else {
            methods.extend(family.into_iter().map(|variant| Method {
                name: method_name(variant.spelling),
                variants: vec![variant],
            }));
        }
    }
    for (index, Method { name, .. }) in methods.iter().enumerate() {
        let is_taken = methods[..index].iter().any(|method| method.name == *name);
        assert!(!is_taken, "two handlers would both be `{name}` in Python: rename one");
    }
    methods
}

struct Variants(Vec<Variant>);

impl<T: Table> Lister<T> for Variants {
    fn handler<H, R>(&mut self)
    where
        H: Command<'static> + Handler<R>,
        R: Pod,
        T: Serves<H::Key>,
    {
        let description = H::describe();
        let parameters = Vec::from_iter(description.fields.into_iter().map(|field| Parameter {
            name: identifier(field.name.trim_start_matches("r#")),
            kind: Kind::of(field.form),
            doc: text(field.doc),
        }));
        let returns = match parameters.iter().find(|field| matches!(field.kind, Kind::Out(_))) {
            Some(Parameter { kind: Kind::Out(element), .. }) => Returns::Elements(element.clone()),
            _ if size_of::<R>() == 0 => Returns::Nothing,
            _ => Returns::of_reply(Plain::of::<R>()),
        };
        let (opcode, spelling, doc) = (T::OPCODE, T::HANDLER.name, text(description.doc));
        self.0.push(Variant { opcode, parameters, returns, spelling, doc });
    }
}

fn text(lines: &[&str]) -> String {
    Vec::from_iter(lines.iter().map(|line| line.strip_prefix(' ').unwrap_or(line))).join("\n")
}

fn method_name(spelling: &str) -> String {
    let name = identifier(&spelling.replace("'_", "").to_snake_case());
    if is_built_in(&name) { name + "_" } else { name }
}

fn identifier(name: &str) -> String {
    if name.starts_with(|first: char| first.is_ascii_digit()) {
        format!("_{name}")
    } else if KEYWORDS.split(' ').any(|keyword| keyword == name) {
        format!("{name}_")
    } else {
        name.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_is_taken_gets_an_underscore() {
        let names = ["VectorAdd", "Softmax<Warp>", "Close", "Pass"].map(method_name);
        assert_eq!(names, ["vector_add", "softmax_warp", "close_", "pass_"]);
        assert_eq!(["0", "from", "to"].map(identifier), ["_0", "from_", "to"]);
    }
}
