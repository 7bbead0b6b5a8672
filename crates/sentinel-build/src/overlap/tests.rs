//! Runs loops with and without their batches, on an interpreter of the PTX that they use.

use std::collections::HashMap;

use super::*;

const MEMORY: u64 = 4096;

/// What a run did.
#[derive(Debug, PartialEq)]
struct Outcome {
    memory: Vec<u8>,
    /// `%r9`, in which a loop may leave a result.
    result: u64,
    panicked: bool,
}

/// The words of each statement.
fn parse(ptx: &str) -> Vec<Vec<&str>> {
    let lines = ptx.lines().flat_map(|line| line.split("//").next());
    let statements = lines.flat_map(|line| line.split(';'));
    let words = statements.map(|text| text.split([' ', '\t', ',', '{', '}', '[', ']']));
    words.map(|words| words.filter(|word| !word.is_empty()).collect()).collect()
}

/// Also gives the most loads that it made with no store or `xor` of their values between.
fn run(code: &[Vec<&str>], arguments: &[(&str, u64)]) -> (Outcome, usize) {
    let mut registers: HashMap<_, _> = arguments.iter().copied().collect();
    let mut memory: Vec<_> = (0..MEMORY).map(|i| (i * i / 7) as u8).collect();
    let (mut next, mut in_flight, mut most) = (0, 0, 0);
    loop {
        let get = |operand: &str| match operand.strip_prefix('!') {
            Some(predicate) => 1 - registers[predicate],
            None => operand.split('+').fold(0u64, |sum, term| {
                let number = term.parse::<i128>().map(|number| number as u64);
                sum.wrapping_add(
                    number.unwrap_or_else(|_| registers.get(term).copied().unwrap_or(0xbad)),
                )
            }),
        };
        let mut words = &code[next][..];
        next += 1;
        if let Some(guard) = words.first().and_then(|word| word.strip_prefix('@')) {
            words = if get(guard) == 1 { &words[1..] } else { &[] };
        }
        let [opcode, to, ref operands @ ..] = *words else {
            if let [end @ ("ret" | "trap")] = *words {
                return (Outcome { memory, result: get("%r9"), panicked: end == "trap" }, most);
            }
            continue;
        };
        let parts: Vec<_> = opcode.split('.').collect();
        let width = |part: &str| part[1..].parse().map_or(1, |bits: u32| u64::MAX >> (64 - bits));
        let mask = width(parts[parts.len() - 1]);
        let [a, b, c] = [0, 1, 2].map(|i| operands.get(i).map_or(1, |operand| get(operand)));
        let value = match parts[..] {
            ["", "reg" | "pragma"] => continue,
            ["bra", ..] => {
                let is_target = |word: &&str| word.strip_suffix(':') == Some(to);
                next = code.iter().position(|words| words.first().is_some_and(is_target)).unwrap();
                continue;
            }
            ["st", "b32"] => {
                memory[get(to) as usize..][..4].copy_from_slice(&(a as u32).to_le_bytes());
                in_flight = 0;
                continue;
            }
            ["ld", "b32"] => {
                in_flight += 1;
                most = most.max(in_flight);
                u32::from_le_bytes(memory[a as usize..][..4].try_into().unwrap()).into()
            }
            ["xor", _] if to.ends_with("_ahead") => a ^ b,
            ["xor", _] => {
                in_flight = 0;
                a ^ b
            }
            ["setp", relation, ..] => {
                let order = (a & mask).cmp(&(b & mask));
                let holds = match relation {
                    "lt" => order.is_lt(),
                    "le" => order.is_le(),
                    "gt" => order.is_gt(),
                    "ge" => order.is_ge(),
                    "eq" => order.is_eq(),
                    _ => panic!("{opcode}"),
                };
                u64::from(holds) & c
            }
            ["mov" | "cvt", ..] => a,
            ["and", _] => a & b,
            ["or", _] => a | b,
            ["add", _] => a.wrapping_add(b),
            ["sub", _] => a.wrapping_sub(b),
            ["shl", _] => a << b,
            ["mul", ..] => a.wrapping_mul(b),
            ["mad", ..] => a.wrapping_mul(b).wrapping_add(c),
            _ => panic!("{opcode}"),
        };
        registers.insert(to, if parts[1] == "wide" { value } else { value & mask });
    }
}

/// A loop as LLVM writes it. `%r1` steps by `%r2` up to `%r3`, and is checked against `%r4`. It
/// indexes `%rd1` and `%rd2`, to give `body` the addresses `%rd5` and `%rd6`.
fn plain_loop(body: &str) -> String {
    let code = format!(
        "{MARK}\n$L__turn:\nsetp.ge.u32 %p1, %r1, %r4; @%p1 bra $L__panic; cvt.u64.u32 %rd3, %r1; \
         shl.b64 %rd4, %rd3, 2; add.s64 %rd5, %rd1, %rd4; mul.wide.u32 %rd7, %r1, 4; add.s64 %rd6, %rd2, %rd7; \
         add.s32 %r5, %r2, %r1; {body} setp.lt.u32 %p2, %r5, %r3; mov.b32 %r1, %r5; @%p2 bra $L__turn; \
         ret;\n$L__panic:\ntrap;"
    );
    code.replace("; ", ";\n")
}

const SAXPY: &str =
    "ld.b32 %r6, [%rd5]; ld.b32 %r7, [%rd6]; xor.b32 %r8, %r6, %r7; st.b32 [%rd6], %r8;";
const SUM: &str = "ld.b32 %r6, [%rd5]; xor.b32 %r7, %r6, %r1; mad.lo.s32 %r9, %r9, 3, %r7;";
const GATHER: &str = "ld.b32 %r6, [%rd5]; and.b32 %r7, %r6, 1020; cvt.u64.u32 %rd8, %r7; ld.b32 %r8, [%rd8]; xor.b32 %r9, %r9, %r8; st.b32 [%rd6], %r9;";
const BODIES: [&str; 9] = [
    SAXPY,
    SUM,
    GATHER,
    // It reads what the turn before wrote, with some strides.
    "ld.b32 %r6, [%rd6+-8]; xor.b32 %r7, %r6, %r1; st.b32 [%rd6], %r7;",
    // It reads what its own turn has written.
    "st.b32 [%rd6], %r1; ld.b32 %r6, [%rd6+2]; ld.b32 %r7, [%rd5]; xor.b32 %r8, %r6, %r7; add.s32 %r9, %r9, %r8;",
    // It updates one word all along.
    "ld.b32 %r6, [%rd1]; ld.b32 %r7, [%rd6]; xor.b32 %r8, %r6, %r7; st.b32 [%rd1], %r8;",
    // It has a second index, which starts elsewhere and is then a copy of the first.
    "mul.wide.u32 %rd8, %r10, 4; add.s64 %rd9, %rd1, %rd8; ld.b32 %r6, [%rd9]; st.b32 [%rd6], %r6; and.b32 %r9, %r9, %r6; mov.b32 %r10, %r5;",
    // Two checks share a branch.
    "setp.ge.u32 %p3, %r1, %r10; setp.gt.u32 %p4, %r5, 90; or.pred %p5, %p3, %p4; @%p5 bra $L__panic; ld.b32 %r6, [%rd5]; st.b32 [%rd6], %r6;",
    // It has a check between a load and a store.
    "ld.b32 %r6, [%rd5]; setp.gt.u32 %p3, %r10, %r1; @!%p3 bra $L__panic; xor.b32 %r7, %r6, %r1; st.b32 [%rd6+4], %r7;",
];

#[test]
fn a_batch_changes_no_result_whatever_aliases_or_panics() {
    let mut random = fastrand::Rng::with_seed(1);
    for plain in BODIES.map(plain_loop) {
        let batched = loads(&plain);
        assert!(batched.contains("$L__batch"), "{plain}");
        let (plain, code) = (parse(&plain), parse(&batched));
        for _ in 0..200 {
            let mut pick = |choices: &[u64]| choices[random.usize(..choices.len())];
            // The last step goes backwards, until the index wraps.
            let step = pick(&[1, 1, 2, 3, 8, u32::MAX.into()]);
            let (x, y) = (pick(&[1000, 1996, 2000, 2002, 2004, 2028, 2100]), 2000);
            let [first, len, checked, checked_later] =
                [20, 100, 150, 150].map(|end| random.u64(..end));
            let arguments = [
                ("%rd1", x),
                ("%rd2", y),
                ("%r1", first),
                ("%r2", step),
                ("%r3", len),
                ("%r4", checked),
                ("%r10", checked_later),
            ];
            assert_eq!(
                run(&code, &arguments).0,
                run(&plain, &arguments).0,
                "{arguments:?}\n{batched}"
            );
        }
    }
}

#[test]
fn a_lanes_loads_are_in_flight_together() {
    for (body, each_turn) in [(SAXPY, 2), (SUM, 1)] {
        let (plain, batched) = (plain_loop(body), loads(&plain_loop(body)));
        for (elements, together) in [(1, 1), (2, 2), (3, 2), (4, 4), (8, 8), (20, 8)] {
            let len = 4 * (elements - 1) + 1;
            let arguments =
                [("%rd1", 0), ("%rd2", 2000), ("%r1", 0), ("%r2", 4), ("%r3", len), ("%r4", len)];
            assert_eq!(run(&parse(&plain), &arguments).1, each_turn);
            assert_eq!(
                run(&parse(&batched), &arguments).1,
                each_turn * together,
                "{elements} elements"
            );
        }
    }
}

#[test]
fn a_loop_that_cannot_be_foreseen_gets_no_batch() {
    let unmarked = plain_loop(SAXPY).replace(MARK, "");
    let unforeseen = [
        "ld.b32 %r6, [%rd5]; setp.ge.u32 %p3, %r6, %r4; @%p3 bra $L__panic;",
        "ld.b32 %r6, [%rd5]; cvt.u64.u32 %rd8, %r6; st.b32 [%rd8], %r1;",
        "ld.b32 %r6, [%rd5]; barrier.sync 1, 256;",
        "ld.relaxed.gpu.b32 %r6, [%rd5];",
        "ld.b32 %r6, [%rd5]; mov.u64 %rd8, %globaltimer;",
        "ld.b32 %r6, [%rd5]; add.s32 %r2, %r2, 1;",
    ];
    for ptx in unforeseen.map(plain_loop).into_iter().chain([unmarked]) {
        assert!(!loads(&ptx).contains("$L__batch"), "{ptx}");
    }
}
