//! Conversions of half floats, and the special function unit's approximations.

use core::arch::asm;

use half::f16;

#[inline(always)]
pub fn widen_f16(value: f16) -> f32 {
    let wide;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!("cvt.f32.f16 {}, {};", out(reg32) wide, in(reg16) value.to_bits(), options(pure, nomem))
    };
    wide
}

#[inline(always)]
pub fn widen_f16_pair(pair: u32) -> [f32; 2] {
    let (low, high);
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!(
            "{{ .reg .b16 low, high; mov.b32 {{low, high}}, {2}; cvt.f32.f16 {0}, low; cvt.f32.f16 {1}, high; }}",
            out(reg32) low, out(reg32) high, in(reg32) pair, options(pure, nomem),
        );
    }
    [low, high]
}

#[inline(always)]
pub fn narrow_to_f16(value: f32) -> f16 {
    let bits;
    // SAFETY: arithmetic on registers.
    unsafe {
        asm!("cvt.rn.f16.f32 {}, {};", out(reg16) bits, in(reg32) value, options(pure, nomem))
    };
    f16::from_bits(bits)
}

/// Each is one instruction, which takes a subnormal number for zero.
pub mod approximate {
    macro_rules! functions {
        ($($name:ident = $operation:literal),*) => {$(
            #[inline(always)]
            pub fn $name(x: f32) -> f32 {
                let y;
                // SAFETY: arithmetic on registers.
                unsafe {
                    core::arch::asm!(
                        concat!($operation, ".approx.ftz.f32 {}, {};"),
                        out(reg32) y, in(reg32) x, options(pure, nomem),
                    );
                }
                y
            }
        )*};
    }

    functions!(exp2 = "ex2", log2 = "lg2", sin = "sin", cos = "cos");
    functions!(sqrt = "sqrt", rsqrt = "rsqrt", recip = "rcp");
}
