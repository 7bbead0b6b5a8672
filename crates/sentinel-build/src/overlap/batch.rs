//! Writes a loop's batch.

use super::forecast::{Bound, Forecast, Linear, Stream, ahead};
use super::instruction::{Instruction, Kind, type_of};

/// How many further turns a batch tries to run, in order.
const SIZES: [usize; 3] = [7, 3, 1];
/// The most bytes that a lane has in flight, and the most instructions that a size may add.
const BYTES: usize = 64;
const INSTRUCTIONS: usize = 160;

pub(super) struct Batch<'a> {
    turn: Vec<Instruction<'a>>,
    forecast: Forecast<'a>,
    /// The place in the turn that follows its loads.
    fork: usize,
}

impl<'a> Batch<'a> {
    pub fn new(turn: Vec<Instruction<'a>>) -> Option<Self> {
        let forecast = Forecast::of(&turn)?;
        let last_load = forecast.loads.last()?.line;
        let fork = turn.iter().position(|instruction| instruction.line == last_load)? + 1;
        Some(Self { turn, forecast, fork }).filter(|batch| batch.sizes().next().is_some())
    }

    /// The text to insert, with the line that each part precedes.
    pub fn insertions(&self) -> Vec<(usize, String)> {
        let (fork, last) = (self.turn[self.fork - 1].line + 1, self.turn[self.turn.len() - 1]);
        let Kind::Test { exit, .. } = last.kind else { return Vec::new() };
        let [batch, resume, done, end] =
            ["batch", "resume", "done", "end"].map(|name| format!("$L__{name}{fork}"));
        let mut code = vec![".reg .pred go, more; mov.pred go, 1; mov.pred more, 1;".to_owned()];
        let pending = self.finish_turn_ahead(&mut code);
        // A lane's last turn makes its test here, while it waits for its loads.
        code.push(format!("@more bra {batch}; @!go bra {resume};"));
        code.extend(self.replay(0));
        code.push(format!("bra {end};\n{batch}:"));
        code.extend_from_slice(&self.forecast.code);
        for turns in self.sizes() {
            let smaller = format!("$L__smaller{fork}_{turns}");
            code.push("{ .reg .pred fits; mov.pred fits, go;".to_owned());
            code.extend(self.conditions(turns, &pending));
            code.push(format!("@!fits bra {smaller};"));
            code.extend(self.loads(turns).chain(self.replay(turns)));
            code.push(format!("bra {done}; }}\n{smaller}:"));
        }
        vec![
            (fork, format!("\t{{\n\t{}\n\t}}\n{resume}:\n", code.join("\n\t"))),
            (last.line, format!("{done}:\n")),
            (exit, format!("{end}:\n")),
        ]
    }

    fn sizes(&self) -> impl Iterator<Item = usize> {
        let bytes: i64 = self
            .forecast
            .loads
            .iter()
            .map(|load| (load.access.end - load.access.start).max(4))
            .sum();
        SIZES.into_iter().filter(move |turns| {
            (turns + 1) * bytes as usize <= BYTES && turns * self.turn.len() <= INSTRUCTIONS
        })
    }

    /// Runs the rest of the current turn on copies of the registers, with its last test in `more` and
    /// the others in `go`. Returns its stores.
    fn finish_turn_ahead(&self, code: &mut Vec<String>) -> Vec<Stream<'a>> {
        let changing = &self.forecast.changing;
        for register in changing {
            let (kind, copy) = (type_of(register), ahead(register));
            code.push(format!(".reg .{kind} {copy}; mov.{kind} {copy}, {register};"));
        }
        let own = |register: &str| {
            if changing.contains(register) { ahead(register) } else { register.to_owned() }
        };
        let mut stores = Vec::new();
        for &instruction @ Instruction { line, kind, .. } in &self.turn[self.fork..] {
            match kind {
                Kind::Arithmetic => code.push(instruction.renamed(own)),
                Kind::Test { predicate, stays, .. } => {
                    let passed =
                        if line == self.turn[self.turn.len() - 1].line { "more" } else { "go" };
                    let not = if stays { "" } else { "!" };
                    code.push(format!("and.pred {passed}, {passed}, {not}{};", own(predicate)));
                }
                Kind::Store(access) => {
                    let first = format!("pending{line}");
                    code.push(format!(".reg .b64 {first}; mov.b64 {first}, {};", own(access.base)));
                    stores.push(Stream {
                        line,
                        access,
                        address: Linear { first, stride: "0".into() },
                    });
                }
                // No test or address depends on it, or there would be no forecast.
                Kind::Load(_) => {}
            }
        }
        stores
    }

    /// Clears `fits` unless that many more turns will run, and none of their loads can see a store.
    fn conditions(&self, turns: usize, pending: &[Stream]) -> Vec<String> {
        let Forecast { bounds, loads, stores, copies, .. } = &self.forecast;
        let mut code: Vec<_> = bounds.iter().filter_map(|bound| holds(bound, turns)).collect();
        for (copy, counter) in copies {
            let (kind, copy, counter) = (type_of(copy), ahead(copy), ahead(counter));
            code.push(format!("setp.eq.and.{kind} fits, {copy}, {counter}, fits;"));
        }
        for Stream { address, .. } in loads.iter().chain(stores) {
            code.push(format!("setp.le.and.u64 fits, {}, {}, fits;", address.stride, u32::MAX));
        }
        let place = |stream: &Stream| {
            self.turn.iter().position(|instruction| instruction.line == stream.line)
        };
        for load in loads {
            for store in stores.iter().chain(pending) {
                let (a, b) = (load.access, store.access);
                let apart_in_a_turn =
                    place(load) < place(store) || a.end <= b.start || b.end <= a.start;
                code.push(if load.address == store.address && apart_in_a_turn {
                    let element = a.end.max(b.end) - a.start.min(b.start);
                    format!("setp.ge.and.u64 fits, {}, {element}, fits;", load.address.stride)
                } else {
                    apart(load, store, turns)
                });
            }
        }
        code
    }

    fn loads(&self, turns: usize) -> impl Iterator<Item = String> {
        let steps = (0..turns).flat_map(|turn| self.turn.iter().map(move |&load| (turn, load)));
        steps.filter_map(|(turn, load)| {
            let stream = self.forecast.loads.iter().find(|stream| stream.line == load.line)?;
            let value = |register| loaded(register, load, turn);
            let values: String =
                load.results().map(|to| format!(".reg .{} {}; ", type_of(to), value(to))).collect();
            Some(values + &at_turn(stream, turn, &load.renamed(value)))
        })
    }

    /// The rest of the current turn, then the others, up to the last test.
    fn replay(&self, turns: usize) -> Vec<String> {
        let Forecast { loads, stores, .. } = &self.forecast;
        let is_work = |instruction: &&Instruction| !matches!(instruction.kind, Kind::Test { .. });
        let rest = self.turn[self.fork..].iter().filter(is_work);
        let mut code: Vec<_> = rest.map(|instruction| instruction.text.to_owned()).collect();
        for turn in 0..turns {
            for &instruction in self.turn.iter().filter(is_work) {
                let is_this = |stream: &&Stream| stream.line == instruction.line;
                if loads.iter().any(|load| is_this(&load)) {
                    let copy = |to| {
                        format!("mov.{} {to}, {};", type_of(to), loaded(to, instruction, turn))
                    };
                    code.extend(instruction.results().map(copy));
                } else if let Some(store) = stores.iter().find(is_this) {
                    code.push(at_turn(store, turn, instruction.text));
                } else {
                    code.push(instruction.text.to_owned());
                }
            }
        }
        code
    }
}

/// Clears `fits` unless a bound holds in each of the next `turns`.
fn holds(bound: &Bound, turns: usize) -> Option<String> {
    let Bound { number: Linear { first, stride }, limit, bits, is_last } = bound;
    // The loop itself makes the last turn's last test.
    let strides = (turns as u64 - 1).checked_sub(u64::from(*is_last))?;
    let longest = (u64::MAX >> (64 - bits)) / strides.max(1);
    Some(format!(
        "{{ .reg .b{bits} room, span; sub.u{bits} room, {limit}, {first}; mul.lo.u{bits} span, {stride}, {strides}; \
         setp.le.and.u{bits} fits, {stride}, {longest}, fits; setp.lt.and.u{bits} fits, {first}, {limit}, fits; \
         setp.lt.and.u{bits} fits, span, room, fits; }}"
    ))
}

/// Clears `fits` if the bytes that two streams span in the next `turns` overlap.
fn apart(a: &Stream, b: &Stream, turns: usize) -> String {
    let span = |to, stream: &Stream| {
        let (stride, bytes) = (&stream.address.stride, stream.access.end - stream.access.start);
        format!("mad.lo.u64 {to}, {stride}, {}, {bytes};", turns - 1)
    };
    format!(
        "{{ .reg .b64 a, b, gap; {} {} sub.u64 gap, {}, {}; add.u64 gap, gap, {}; add.u64 gap, gap, a; \
         add.u64 a, a, b; setp.ge.and.u64 fits, gap, a, fits; }}",
        span("a", a),
        span("b", b),
        a.address.first,
        b.address.first,
        a.access.start - b.access.start,
    )
}

/// The load or store `text`, at its stream's address in a later `turn`. It keeps a line of its own,
/// for the corrections that follow.
fn at_turn(stream: &Stream, turn: usize, text: &str) -> String {
    let (Linear { first, stride }, start) = (&stream.address, stream.access.start);
    let (before, rest) = text.split_once('[').unwrap_or_default();
    let (_, after) = rest.split_once(']').unwrap_or_default();
    format!(
        "{{ .reg .b64 at; mad.lo.u64 at, {stride}, {turn}, {first};\n\t{before}[at+{start}]{after}\n\t}}"
    )
}

/// Holds what `load` gives `register` in a later `turn`.
fn loaded(register: &str, load: Instruction, turn: usize) -> String {
    format!("{register}_{}_{turn}", load.line)
}
