//! Makes instructions on narrow numbers mean what LLVM means by them, where `ptxas` 13.0 differs.

/// `ptx`, with each such instruction in a form that `ptxas` gets right.
pub(crate) fn correct(ptx: &str) -> String {
    let corrected = |line| truncate_store(line).or_else(|| widen_negation(line));
    ptx.lines().map(|line| corrected(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}

/// `ptxas` takes the 16-bit negation and magnitude of -32768 for +32768 when the result is used
/// again, also in a subtraction from zero. It keeps the wrapping that is spelled out around a 32-bit one.
fn widen_negation(line: &str) -> Option<String> {
    let (instruction, operands) = line.trim().strip_suffix(';')?.split_once(char::is_whitespace)?;
    let operation =
        instruction.strip_suffix(".s16").filter(|name| ["neg", "abs", "sub"].contains(name))?;
    let (result, values) = operands.trim().split_once(", ")?;
    let (mut widen, mut wide) = (String::new(), String::new());
    for (i, value) in values.split(", ").enumerate() {
        widen += &format!("cvt.s32.s16 wide{i}, {value}; ");
        wide += &format!(", wide{i}");
    }
    Some(format!(
        "\t{{ .reg .b32 wide<2>; {widen}{operation}.s32 wide0{wide}; cvt.u16.u32 {result}, wide0; }}"
    ))
}

/// LLVM stores the low bits of a wider register directly, as in `st.b16 [a], %r1`. If a float
/// instruction wrote that register, `ptxas` converts the float to an integer instead, so
/// `x.to_bits() as u16` stores a wrong value. Truncating it first gives the bits.
fn truncate_store(line: &str) -> Option<String> {
    let (store, register) = line.trim().strip_suffix(';')?.rsplit_once(", ")?;
    let instruction = store.split_whitespace().next()?.strip_prefix("st.")?;
    let stored = instruction.rsplit('.').next()?.get(1..)?.parse::<u32>().ok()?.max(16);
    let held = match register.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "%r" => 32,
        "%rd" => 64,
        _ => return None,
    };
    (stored < held).then(|| {
        format!("\t{{ .reg .b{stored} low; cvt.u{stored}.u{held} low, {register}; {store}, low; }}")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widens_only_negations_of_16_bits() {
        assert_eq!(
            widen_negation("\tabs.s16 \t%rs1, %rs2;").unwrap(),
            "\t{ .reg .b32 wide<2>; cvt.s32.s16 wide0, %rs2; abs.s32 wide0, wide0; cvt.u16.u32 %rs1, wide0; }"
        );
        assert!(
            widen_negation("sub.s16 %rs1, 7, %rs2;")
                .unwrap()
                .contains("sub.s32 wide0, wide0, wide1;")
        );
        assert_eq!(widen_negation("neg.s32 %r1, %r2;"), None);
        assert_eq!(widen_negation("add.s16 %rs1, %rs2, 1;"), None);
    }

    #[test]
    fn truncates_only_registers_that_are_wider_than_their_store() {
        assert_eq!(
            truncate_store("\tst.b8 \t[%rd1+4], %r22;").unwrap(),
            "\t{ .reg .b16 low; cvt.u16.u32 low, %r22; st.b8 \t[%rd1+4], low; }"
        );
        assert!(truncate_store("st.local.b32 [%rd1], %rd2;").unwrap().contains("cvt.u32.u64"));
        for whole in [
            "st.b32 [%rd1], %r2;",
            "st.b8 [%rd1], %rs2;",
            "st.b16 [%rd1], 7;",
            "ld.b16 %r1, [%rd1];",
        ] {
            assert_eq!(truncate_store(whole), None);
        }
    }
}
