//! The few kinds of PTX instruction that a batch can hold.

/// Operations whose results depend only on their operands, and that cannot fault.
const ARITHMETIC: &[&str] = &[
    "abs", "add", "and", "bfe", "bfi", "brev", "clz", "copysign", "cos", "cvt", "cvta", "div",
    "ex2", "fma", "lg2", "mad", "max", "min", "mov", "mul", "neg", "not", "or", "popc", "prmt",
    "rcp", "rem", "rsqrt", "selp", "setp", "shf", "shl", "shr", "sin", "sqrt", "sub", "tanh",
    "xor",
];

#[derive(Clone, Copy)]
pub(super) enum Kind<'a> {
    Arithmetic,
    Load(Access<'a>),
    Store(Access<'a>),
    /// A branch. The loop goes on if the `predicate` has the value `stays`, and else from the line `exit`.
    Test {
        predicate: &'a str,
        stays: bool,
        exit: usize,
    },
}

/// The bytes from `start` to `end`, counted from the address in the register `base`.
#[derive(Clone, Copy)]
pub(super) struct Access<'a> {
    pub base: &'a str,
    pub start: i64,
    pub end: i64,
}

#[derive(Clone, Copy)]
pub(super) struct Instruction<'a> {
    pub line: usize,
    pub text: &'a str,
    pub kind: Kind<'a>,
}

impl<'a> Instruction<'a> {
    /// `text` if it is arithmetic, or a plain access to generic or global memory.
    pub fn parse(line: usize, text: &'a str) -> Option<Self> {
        let (opcode, operands) = text.strip_suffix(';')?.split_once(char::is_whitespace)?;
        let (operation, qualifiers) = opcode.split_once('.')?;
        let kind = match operation {
            "ld" => Kind::Load(Access::parse(qualifiers, operands)?),
            "st" => Kind::Store(Access::parse(qualifiers, operands)?),
            _ if ARITHMETIC.contains(&operation) && !qualifiers.contains("cc") => Kind::Arithmetic,
            _ => return None,
        };
        let is_ordinary = registers(operands).all(|register| bits(register).is_some());
        (is_ordinary && !operands.contains(';')).then_some(Self { line, text, kind })
    }

    /// Its opcode, then its operands.
    pub fn words(self) -> Vec<&'a str> {
        self.text.split([' ', '\t', ',', ';']).filter(|word| !word.is_empty()).collect()
    }

    /// The registers that it writes.
    pub fn results(self) -> impl Iterator<Item = &'a str> {
        let is_vector = self.words()[1].starts_with('{');
        let end = match self.kind {
            Kind::Store(_) | Kind::Test { .. } => None,
            _ => self.text.find(if is_vector { '}' } else { ',' }),
        };
        registers(&self.text[..end.unwrap_or(0)])
    }

    /// Its text, with each register replaced by `rename` of it.
    pub fn renamed(self, rename: impl Fn(&'a str) -> String) -> String {
        let (mut text, mut rest) = (String::new(), self.text);
        for register in registers(self.text) {
            let (before, after) = rest.split_once(register).unwrap_or_default();
            text += &(before.to_owned() + &rename(register));
            rest = after;
        }
        text + rest
    }
}

impl<'a> Access<'a> {
    fn parse(qualifiers: &str, operands: &'a str) -> Option<Self> {
        let shape = qualifiers.trim_start_matches("global.").trim_start_matches("nc.");
        let (count, element) = match shape.split_once('.') {
            Some((vector, element)) => (vector.strip_prefix('v')?.parse().ok()?, element),
            None => (1, shape),
        };
        let (address, _) = operands.split_once('[')?.1.split_once(']')?;
        let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
        let start: i64 = offset.parse().ok()?;
        let end = start + count * element.get(1..)?.parse::<i64>().ok()? / 8;
        base.starts_with("%rd").then_some(Self { base, start, end })
    }
}

/// The width of one of LLVM's registers.
pub(super) fn bits(register: &str) -> Option<u32> {
    match register.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "%p" => Some(1),
        "%rs" => Some(16),
        "%r" => Some(32),
        "%rd" => Some(64),
        _ => None,
    }
}

/// The PTX type of one of LLVM's registers.
pub(super) fn type_of(register: &str) -> String {
    bits(register).filter(|&bits| bits > 1).map_or("pred".into(), |bits| format!("b{bits}"))
}

fn registers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_alphanumeric() && !"%_".contains(c));
    words.filter(|word| word.starts_with('%'))
}
