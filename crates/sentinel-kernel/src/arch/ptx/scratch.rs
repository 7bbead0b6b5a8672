//! A handler's accesses to scratch memory. They are volatile, which PTX takes for relaxed, so a race
//! gives some mixture of the values and nothing worse.

use core::arch::asm;

use bytemuck::{Pod, bytes_of, bytes_of_mut};

use super::memory::shared_pointer;

/// The address in the shared space of a generic one. The optimiser cancels the two bases, where a
/// `cvta` would take four instructions for each access.
#[inline(always)]
fn in_shared_space(generic: usize) -> usize {
    let base: usize;
    // SAFETY: a constant.
    unsafe { asm!("mov.u64 {}, sentinel_shared;", out(reg64) base, options(pure, nomem)) };
    base + (generic - shared_pointer(0) as usize)
}

/// Runs one instruction, with `{at}` for the generic `$address`.
macro_rules! access {
    ($address:expr, $text:literal, $($operands:tt)*) => {
        asm!($text, $($operands)*, at = in(reg64) in_shared_space($address))
    };
}

/// # Safety
///
/// `from` must be aligned, and in the block's scratch memory.
#[inline(always)]
pub unsafe fn load_scratch<T: Pod>(from: *const T) -> T {
    let (mut value, step) = (T::zeroed(), align_of::<T>());
    for offset in (0..size_of::<T>()).step_by(step) {
        let (from, mut words) = (from as usize + offset, [0u32; 4]);
        let [a, b, c, d] = &mut words;
        // SAFETY: the access is aligned and within the value.
        unsafe {
            match step {
                1 => access!(from, "ld.volatile.shared.u8 {}, [{at}];", out(reg32) * a),
                2 => access!(from, "ld.volatile.shared.u16 {}, [{at}];", out(reg32) * a),
                4 => access!(from, "ld.volatile.shared.u32 {}, [{at}];", out(reg32) * a),
                8 => access!(
                    from,
                    "ld.volatile.shared.v2.u32 {{{}, {}}}, [{at}];",
                    out(reg32) * a,
                    out(reg32) * b
                ),
                _ => access!(
                    from,
                    "ld.volatile.shared.v4.u32 {{{}, {}, {}, {}}}, [{at}];",
                    out(reg32) * a,
                    out(reg32) * b,
                    out(reg32) * c,
                    out(reg32) * d
                ),
            }
        }
        bytes_of_mut(&mut value)[offset..][..step].copy_from_slice(&bytes_of(&words)[..step]);
    }
    value
}

/// # Safety
///
/// As for [`load_scratch`].
#[inline(always)]
pub unsafe fn store_scratch<T: Pod>(to: *mut T, value: T) {
    let step = align_of::<T>();
    for offset in (0..size_of::<T>()).step_by(step) {
        let (to, mut words) = (to as usize + offset, [0u32; 4]);
        bytes_of_mut(&mut words)[..step].copy_from_slice(&bytes_of(&value)[offset..][..step]);
        let [a, b, c, d] = words;
        // SAFETY: the access is aligned and within the value.
        unsafe {
            match step {
                1 => access!(to, "st.volatile.shared.u8 [{at}], {};", in(reg32) a),
                2 => access!(to, "st.volatile.shared.u16 [{at}], {};", in(reg32) a),
                4 => access!(to, "st.volatile.shared.u32 [{at}], {};", in(reg32) a),
                8 => {
                    access!(to, "st.volatile.shared.v2.u32 [{at}], {{{}, {}}};", in(reg32) a, in(reg32) b)
                }
                _ => {
                    access!(to, "st.volatile.shared.v4.u32 [{at}], {{{}, {}, {}, {}}};", in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d)
                }
            }
        }
    }
}
