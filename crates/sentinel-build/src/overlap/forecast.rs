//! Works out where a loop's next turns will read and write, and whether they will run.
//!
//! It runs one turn's arithmetic on copies of the registers. Beside each number that grows by the
//! same amount in every turn, it computes that amount, the *stride*.

use std::collections::{BTreeSet, HashMap};

use super::instruction::{Access, Instruction, Kind, bits, type_of};

/// Registers or constants: a number in the next turn, and what each later turn adds to it.
#[derive(Clone, PartialEq)]
pub(super) struct Linear {
    pub first: String,
    pub stride: String,
}

/// A number that must stay below `limit`, without wrapping.
#[derive(Clone)]
pub(super) struct Bound {
    pub number: Linear,
    pub limit: String,
    pub bits: u32,
    /// Whether it decides, at the end of a turn, if there is another.
    pub is_last: bool,
}

/// A load or a store.
pub(super) struct Stream<'a> {
    pub line: usize,
    pub access: Access<'a>,
    pub address: Linear,
}

#[derive(Default)]
pub(super) struct Forecast<'a> {
    /// PTX that sets the registers named below.
    pub code: Vec<String>,
    pub bounds: Vec<Bound>,
    /// The loads whose addresses are linear.
    pub loads: Vec<Stream<'a>>,
    /// Every store.
    pub stores: Vec<Stream<'a>>,
    /// The registers that the loop writes.
    pub changing: BTreeSet<&'a str>,
    /// Pairs of registers that must be equal at the start of the next turn.
    pub copies: Vec<(&'a str, &'a str)>,
    linear: HashMap<&'a str, Linear>,
    /// For each predicate, the value that it has while some bounds hold.
    comparisons: HashMap<&'a str, (bool, Vec<Bound>)>,
}

impl<'a> Forecast<'a> {
    /// From the start of a turn, with the copy of each changing register under the name [`ahead`].
    /// `None` unless each test is a bound, and each store's address is linear.
    pub fn of(turn: &[Instruction<'a>]) -> Option<Self> {
        let changing = turn.iter().flat_map(|instruction| instruction.results()).collect();
        let mut forecast = Self { changing, ..Self::default() };
        forecast.find_counters(turn);
        for (index, &instruction) in turn.iter().enumerate() {
            forecast.follow(instruction, index + 1 == turn.len())?;
        }
        Some(forecast)
    }

    /// Finds the registers to which a turn adds a constant, and those that it leaves as copies of one.
    fn find_counters(&mut self, turn: &[Instruction<'a>]) {
        // What each register holds: another's value from the start of the turn, and what was added.
        let mut origins: HashMap<_, _> =
            self.changing.iter().map(|&register| (register, (register, None))).collect();
        for instruction in turn {
            let of = |register| origins.get(register).copied();
            let origin = match instruction.words()[..] {
                ["mov.b32" | "mov.b64", _, from] => of(from),
                ["cvt.u32.u64" | "cvt.u64.u32", _, from] => {
                    of(from).filter(|(root, _)| bits(root) == Some(32))
                }
                ["add.s32" | "add.s64", sum, a, b] => {
                    let (from, step) = if self.changing.contains(a) { (a, b) } else { (b, a) };
                    let is_first = |&(root, added): &(&str, Option<_>)| {
                        added.is_none() && bits(root) == bits(sum)
                    };
                    let origin =
                        of(from).filter(is_first).filter(|_| !self.changing.contains(step));
                    origin.map(|(root, _)| (root, Some(step)))
                }
                _ => None,
            };
            for result in instruction.results() {
                origins.remove(result);
                origins.extend(origin.map(|origin| (result, origin)));
            }
        }
        for &register in &self.changing {
            if let Some(&origin @ (counter, Some(step))) = origins.get(register)
                && origins.get(counter) == Some(&origin)
                && bits(register) == bits(counter)
            {
                self.linear
                    .insert(register, Linear { first: ahead(register), stride: step.to_owned() });
                self.copies.extend((register != counter).then_some((register, counter)));
            }
        }
    }

    fn follow(&mut self, instruction: Instruction<'a>, is_last: bool) -> Option<()> {
        let stream = |access: Access<'a>| {
            Some(Stream { line: instruction.line, access, address: self.operand(access.base)? })
        };
        let (mut number, mut comparison) = (None, None);
        match instruction.kind {
            Kind::Load(access) => self.loads.extend(stream(access)),
            Kind::Store(access) => self.stores.push(stream(access)?),
            Kind::Test { predicate, stays, .. } => {
                let (_, bounds) =
                    self.comparisons.get(predicate).filter(|(within, _)| *within == stays)?;
                self.bounds.extend(bounds.iter().map(|bound| Bound { is_last, ..bound.clone() }));
            }
            Kind::Arithmetic => {
                (number, comparison) = (self.derive(instruction), self.compare(instruction));
            }
        }
        for result in instruction.results() {
            self.linear.remove(result);
            self.comparisons.remove(result);
            self.linear.extend(number.take().map(|number| (result, number)));
            self.comparisons.extend(comparison.take().map(|comparison| (result, comparison)));
        }
        Some(())
    }

    fn operand(&self, operand: &str) -> Option<Linear> {
        let constant = || Linear { first: operand.to_owned(), stride: "0".to_owned() };
        let is_plain = operand.parse::<i64>().is_ok() || bits(operand).is_some();
        match self.changing.contains(operand) {
            true => self.linear.get(operand).cloned(),
            false => is_plain.then(constant),
        }
    }

    /// The result of an instruction, if that is linear.
    fn derive(&mut self, instruction: Instruction<'a>) -> Option<Linear> {
        let [opcode, result, ref operands @ ..] = instruction.words()[..] else { return None };
        let operands =
            operands.iter().map(|operand| self.operand(operand)).collect::<Option<Vec<_>>>()?;
        let is_constant = |operand: &Linear| operand.stride == "0";
        // An operand that is multiplied by another keeps its place in the stride, and the other its value.
        let factor = match (opcode, &operands[..]) {
            ("mov.b32" | "mov.b64" | "cvt.u32.u64" | "cvt.u64.u32", _) => None,
            ("add.s32" | "add.s64" | "sub.s32" | "sub.s64", _) => None,
            ("shl.b32" | "shl.b64", [_, shift]) => Some(is_constant(shift).then_some(1)?),
            (
                "mul.lo.s32" | "mul.lo.s64" | "mul.wide.u32" | "mad.lo.s32" | "mad.lo.s64"
                | "mad.wide.u32",
                [a, b, ..],
            ) => Some([a, b].into_iter().position(is_constant)?),
            _ => return None,
        };
        if opcode == "cvt.u64.u32" || opcode.contains("wide") {
            let narrow = operands.iter().take(2).filter(|operand| !is_constant(operand));
            let limit = u32::MAX.to_string();
            self.bounds.extend(narrow.map(|number| Bound {
                number: number.clone(),
                limit: limit.clone(),
                bits: 32,
                is_last: false,
            }));
        }
        let [first, stride] = ["first", "stride"].map(|name| format!("{name}{}", instruction.line));
        let (mut firsts, mut strides) = (String::new(), String::new());
        for (index, operand) in operands.iter().enumerate() {
            firsts += &format!(", {}", operand.first);
            strides += &format!(
                ", {}",
                if factor == Some(index) { &operand.first } else { &operand.stride }
            );
        }
        self.code.push(format!(
            ".reg .{} {first}, {stride}; {opcode} {first}{firsts}; {opcode} {stride}{strides};",
            bits(result).map(|_| type_of(result))?
        ));
        Some(Linear {
            first,
            stride: if operands.iter().all(is_constant) { "0".into() } else { stride },
        })
    }

    /// If an instruction compares numbers with constant limits: what it gives below those, and the bounds.
    fn compare(&self, instruction: Instruction<'a>) -> Option<(bool, Vec<Bound>)> {
        let [opcode, result, a, b] = instruction.words()[..] else { return None };
        if let "and.pred" | "or.pred" = opcode {
            let within = opcode == "and.pred";
            let bounds =
                |predicate| self.comparisons.get(predicate).filter(|known| known.0 == within);
            return Some((within, [&bounds(a)?.1[..], &bounds(b)?.1].concat()));
        }
        let (relation, width) = opcode.strip_prefix("setp.")?.split_once('.')?;
        let bits: u32 =
            width.strip_prefix(['u', 'b'])?.parse().ok().filter(|_| !result.contains('|'))?;
        let (a, b) = (self.operand(a)?, self.operand(b)?);
        let (within, number, limit) = match relation {
            "lt" | "ge" | "ne" | "eq" if b.stride == "0" => (matches!(relation, "lt" | "ne"), a, b),
            "gt" | "le" if let Ok(most) = b.first.parse::<u32>() => {
                let limit = (u64::from(most) + 1).min(u64::MAX >> (64 - bits)).to_string();
                (relation == "le", a, Linear { first: limit, ..b })
            }
            "gt" | "le" | "ne" | "eq" if a.stride == "0" => (matches!(relation, "gt" | "ne"), b, a),
            _ => return None,
        };
        Some((within, vec![Bound { number, limit: limit.first, bits, is_last: false }]))
    }
}

/// The name of a register's copy.
pub(super) fn ahead(register: &str) -> String {
    format!("{register}_ahead")
}
