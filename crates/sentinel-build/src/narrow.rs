//! Makes stores of part of a register mean what LLVM means by them.
//!
//! LLVM stores the low bits of a wider register directly, as in `st.b16 [a], %r1`. If a float
//! instruction wrote that register, `ptxas` 13.0 converts the float to an integer instead, so
//! `x.to_bits() as u16` stores a wrong value. Truncating it first gives the bits.

/// `ptx`, with each store's register no wider than the store, or than 16 bits.
pub(crate) fn truncate_before_stores(ptx: &str) -> String {
    ptx.lines().map(|line| rewrite(line).unwrap_or_else(|| line.to_owned()) + "\n").collect()
}

fn rewrite(line: &str) -> Option<String> {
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
    fn truncates_only_registers_that_are_wider_than_their_store() {
        assert_eq!(
            rewrite("\tst.b8 \t[%rd1+4], %r22;").unwrap(),
            "\t{ .reg .b16 low; cvt.u16.u32 low, %r22; st.b8 \t[%rd1+4], low; }"
        );
        assert!(rewrite("st.local.b32 [%rd1], %rd2;").unwrap().contains("cvt.u32.u64"));
        for whole in [
            "st.b32 [%rd1], %r2;",
            "st.b8 [%rd1], %rs2;",
            "st.b16 [%rd1], 7;",
            "ld.b16 %r1, [%rd1];",
        ] {
            assert_eq!(rewrite(whole), None);
        }
    }
}
