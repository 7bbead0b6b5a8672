//! Memory accesses whose address space, ordering or width must be exact.

use core::arch::{asm, global_asm};
use core::cell::UnsafeCell;
use core::mem::MaybeUninit;

use crate::arch::numbers::{Access, AtomicAccess, Update};

// Declared inside `asm!`, it would be allocated once for each inlined copy.
global_asm!(".extern .shared .align 16 .b8 sentinel_shared[];");

/// The `T` at `offset` in the block's shared memory.
///
/// The reference holds an address in the shared space, not a generic one, which saves a conversion
/// on each access. Each call is new to the optimiser, which would otherwise hoist every field's
/// address into registers.
///
/// # Safety
///
/// The offset must be aligned, not 0, and always used for `T`, which must fit the block's shared
/// memory and be made only of [`SharedCell`] and [`SharedFlag`].
#[inline(always)]
pub unsafe fn shared<T>(offset: usize) -> &'static T {
    let address: usize;
    // SAFETY: promised by the caller.
    unsafe {
        asm!("mov.u64 {}, sentinel_shared;", out(reg64) address, options(nomem));
        &*((address + offset) as *const T)
    }
}

/// The generic address of `offset` in the block's shared memory.
#[inline(always)]
pub fn shared_pointer(offset: usize) -> *mut u8 {
    let address: usize;
    // SAFETY: only converts an address.
    unsafe {
        asm!("cvta.shared.u64 {}, sentinel_shared;", out(reg64) address, options(pure, nomem))
    };
    (address + offset) as *mut u8
}

/// Whether to keep to the patterns of PTX's memory model. The host writes 0 here, before the driver
/// compiles the text, on hardware where the shortcuts have been soaked.
#[inline(always)]
pub fn is_strict() -> bool {
    let strict: u32;
    // SAFETY: a constant.
    unsafe { asm!("mov.u32 {}, 1; // sentinel: strict", out(reg32) strict, options(pure, nomem)) };
    strict != 0
}

/// Only the CPU backend looks for races.
#[inline(always)]
pub fn check_access(_: *const (), _: Access) {}

/// A value in shared memory, whose accesses are ordered by barriers.
#[repr(transparent)]
pub struct SharedCell<T>(UnsafeCell<MaybeUninit<T>>);

impl<T: Copy> SharedCell<T> {
    /// The widest access that divides `T`.
    const STEP: usize = match align_of::<T>() {
        align @ (4 | 8 | 16) => align,
        _ => panic!("a `SharedCell` is aligned to 4, 8 or 16 bytes"),
    };

    #[inline(always)]
    pub fn get(&self) -> T {
        let mut value = MaybeUninit::<T>::uninit();
        for offset in (0..size_of::<T>()).step_by(Self::STEP) {
            let (from, mut words) = (self.0.get() as usize + offset, [0u32; 4]);
            let [a, b, c, d] = &mut words;
            // SAFETY: the access is aligned and within the value.
            unsafe {
                match Self::STEP {
                    4 => {
                        asm!("ld.shared.u32 {}, [{}];", out(reg32) *a, in(reg64) from, options(pure, readonly))
                    }
                    8 => {
                        asm!("ld.shared.v2.u32 {{{}, {}}}, [{}];", out(reg32) *a, out(reg32) *b, in(reg64) from, options(pure, readonly))
                    }
                    _ => {
                        asm!("ld.shared.v4.u32 {{{}, {}, {}, {}}}, [{}];", out(reg32) *a, out(reg32) *b, out(reg32) *c, out(reg32) *d, in(reg64) from, options(pure, readonly))
                    }
                }
                value
                    .as_mut_ptr()
                    .byte_add(offset)
                    .cast::<u32>()
                    .copy_from_nonoverlapping(words.as_ptr(), Self::STEP / 4);
            }
        }
        // SAFETY: the dispatcher reads only what it has set, or types that any bits are valid for.
        unsafe { value.assume_init() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        for offset in (0..size_of::<T>()).step_by(Self::STEP) {
            let (to, mut words) = (self.0.get() as usize + offset, [0u32; 4]);
            // SAFETY: the access is aligned and within the value, and no `T` in use has padding.
            unsafe {
                (&raw const value)
                    .byte_add(offset)
                    .cast::<u32>()
                    .copy_to_nonoverlapping(words.as_mut_ptr(), Self::STEP / 4);
                let [a, b, c, d] = words;
                match Self::STEP {
                    4 => asm!("st.shared.u32 [{}], {};", in(reg64) to, in(reg32) a),
                    8 => {
                        asm!("st.shared.v2.u32 [{}], {{{}, {}}};", in(reg64) to, in(reg32) a, in(reg32) b)
                    }
                    _ => {
                        asm!("st.shared.v4.u32 [{}], {{{}, {}, {}, {}}};", in(reg64) to, in(reg32) a, in(reg32) b, in(reg32) c, in(reg32) d)
                    }
                }
            }
        }
    }
}

/// Runs one PTX instruction on the cell `$cell`, with `{at}` for its address.
macro_rules! access {
    ($cell:expr, $($text:expr),+ $(; $($operands:tt)*)?) => {
        // SAFETY: an aligned, atomic access to a live `UnsafeCell`.
        unsafe { asm!(concat!($($text),+), at = in(reg64) $cell.get(), $($($operands)*)?) }
    };
}

/// A word in shared memory that warps use between barriers.
///
/// Concurrent accesses are read-modify-writes, or writes of one value, which is all that racecheck accepts.
#[repr(transparent)]
pub struct SharedFlag(UnsafeCell<u32>);

impl SharedFlag {
    /// Reads a value that a barrier has ordered.
    #[inline(always)]
    pub fn get(&self) -> u32 {
        let value;
        access!(self.0, "ld.shared.u32 {value}, [{at}];"; value = out(reg32) value);
        value
    }

    /// Whether `condition` holds and the value, which is only then read, is 0. There is no branch.
    #[inline(always)]
    pub fn is_clear_if(&self, condition: bool) -> bool {
        let mut value = 1;
        access!(
            self.0, "{{ .reg .pred go; setp.ne.u32 go, {condition}, 0; @go ld.shared.u32 {value}, [{at}]; }}";
            condition = in(reg32) u32::from(condition), value = inout(reg32) value
        );
        value == 0u32
    }

    /// Writes a value that a barrier will order.
    #[inline(always)]
    pub fn set(&self, value: u32) {
        access!(self.0, "st.relaxed.cta.shared.u32 [{at}], {value};"; value = in(reg32) value);
    }

    #[inline(always)]
    pub fn acquire(&self) -> u32 {
        let value;
        access!(self.0, "atom.acquire.cta.shared.or.b32 {value}, [{at}], 0;"; value = out(reg32) value);
        value
    }

    /// Sets `bits` and returns the old value.
    #[inline(always)]
    pub fn raise(&self, bits: u32) -> u32 {
        let old;
        access!(self.0, "atom.acq_rel.cta.shared.or.b32 {old}, [{at}], {bits};"; old = out(reg32) old, bits = in(reg32) bits);
        old
    }
}

/// A word in global memory that one thread of a block writes all the time, and another watches.
///
/// In shared memory, racecheck would accept only read-modify-writes of it, and each of those stalls
/// the SM's loads for 100 cycles.
#[repr(C, align(128))]
pub struct ProgressWord(UnsafeCell<u32>);

impl ProgressWord {
    /// If `condition` holds, writes `value` after this thread's earlier stores.
    ///
    /// The shortcut leaves out the release, which costs a quarter of a tiny command. An SM takes a
    /// warp's stores in order, so a fence by the watcher covers all that came before the value it saw.
    #[inline(always)]
    pub fn set_if(&self, condition: bool, value: u32) {
        access!(
            self.0,
            "{{ .reg .pred go, fence; setp.ne.u32 go, {condition}, 0; setp.ne.and.u32 fence, {strict}, 0, go;",
            "@fence fence.acq_rel.cta; @go st.relaxed.cta.global.u32 [{at}], {value}; }}";
            condition = in(reg32) u32::from(condition), strict = in(reg32) u32::from(is_strict()), value = in(reg32) value
        );
    }

    #[inline(always)]
    pub fn get(&self) -> u32 {
        let value;
        access!(self.0, "ld.acquire.cta.global.u32 {value}, [{at}];"; value = out(reg32) value);
        value
    }
}

/// A word in global memory, shared with the whole system or only within the GPU.
#[repr(transparent)]
pub struct Word<const SYSTEM: bool>(UnsafeCell<u64>);

/// As `access!`, in the scope of a `Word<SYSTEM>`.
macro_rules! scoped {
    ($cell:expr, $operation:literal, $rest:literal; $($operands:tt)*) => {
        if SYSTEM {
            access!($cell, $operation, ".sys.global.", $rest; $($operands)*)
        } else {
            access!($cell, $operation, ".gpu.global.", $rest; $($operands)*)
        }
    };
}

impl<const SYSTEM: bool> Word<SYSTEM> {
    #[inline(always)]
    pub fn load(&self) -> u64 {
        let value;
        scoped!(self.0, "ld.relaxed", "u64 {value}, [{at}];"; value = out(reg64) value);
        value
    }

    #[inline(always)]
    pub fn acquire(&self) -> u64 {
        let value;
        scoped!(self.0, "ld.acquire", "u64 {value}, [{at}];"; value = out(reg64) value);
        value
    }

    #[inline(always)]
    pub fn store(&self, value: u64) {
        scoped!(self.0, "st.relaxed", "u64 [{at}], {value};"; value = in(reg64) value);
    }

    #[inline(always)]
    pub fn release(&self, value: u64) {
        scoped!(self.0, "st.release", "u64 [{at}], {value};"; value = in(reg64) value);
    }
}

impl Word<true> {
    /// If `condition` holds, writes the word, as a `release` or not. There is no branch.
    #[inline(always)]
    pub(crate) fn announce_if(&self, condition: bool, release: bool, value: u64) {
        access!(
            self.0,
            "{{ .reg .pred go, fence; setp.ne.u32 go, {condition}, 0; setp.ne.and.u32 fence, {release}, 0, go;",
            "@fence fence.acq_rel.sys; @go st.relaxed.sys.global.u64 [{at}], {value}; }}";
            condition = in(reg32) u32::from(condition), release = in(reg32) u32::from(release), value = in(reg64) value
        );
    }
}

/// Only device words have read-modify-writes: on host memory they need not be atomic.
impl Word<false> {
    #[inline(always)]
    pub(crate) fn add(&self, amount: u64) -> u64 {
        let old;
        access!(self.0, "atom.acq_rel.gpu.global.add.u64 {old}, [{at}], {amount};"; old = out(reg64) old, amount = in(reg64) amount);
        old
    }

    /// As `add`, but only a release, and without waiting for the old value.
    #[inline(always)]
    pub(crate) fn signal(&self, amount: u64) {
        access!(self.0, "red.release.gpu.global.add.u64 [{at}], {amount};"; amount = in(reg64) amount);
    }

    /// Sets `bits` and returns the old value.
    #[inline(always)]
    pub(crate) fn raise(&self, bits: u64) -> u64 {
        let old;
        access!(self.0, "atom.acquire.gpu.global.or.b64 {old}, [{at}], {bits};"; old = out(reg64) old, bits = in(reg64) bits);
        old
    }

    /// Raises the word to at least `value`.
    #[inline(always)]
    pub(crate) fn raise_to(&self, value: u64) {
        access!(self.0, "red.relaxed.gpu.global.max.u64 [{at}], {value};"; value = in(reg64) value);
    }

    /// Writes `value` if the word is 0, and returns the old value.
    #[inline(always)]
    pub(crate) fn claim(&self, value: u64) -> u64 {
        let old;
        access!(self.0, "atom.acquire.gpu.global.cas.b64 {old}, [{at}], 0, {value};"; old = out(reg64) old, value = in(reg64) value);
        old
    }

    /// Drops this SM's L1 cache, so that later loads see what relaxed loads before this saw.
    ///
    /// This is a shortcut for a [`system_fence`] after those loads. Any system-scope acquire drops
    /// the cache, and one on device memory takes a third of the fence's time.
    #[inline(always)]
    pub(crate) fn invalidate_l1(&self) {
        access!(self.0, "ld.acquire.sys.global.u64 {value}, [{at}];"; value = out(reg64) _);
    }
}

/// Sixteen bytes, the most that one access reads or writes atomically.
#[repr(C, align(16))]
pub struct Unit([Word<true>; 2]);

/// Loads a unit into `$words` if `$condition` holds, with no branch.
macro_rules! load_unit {
    ($unit:expr, $ordering:literal, $condition:expr, $words:expr) => {{
        let [mut low, mut high]: [u64; 2] = bytemuck::cast(*$words);
        access!(
            $unit.0[0].0,
            "{{ .reg .pred go; .reg .b128 unit; setp.ne.u32 go, {condition}, 0; mov.b128 unit, {{{low}, {high}}};",
            "@go ld.", $ordering, ".sys.global.b128 unit, [{at}]; mov.b128 {{{low}, {high}}}, unit; }}";
            condition = in(reg32) u32::from($condition), low = inout(reg64) low, high = inout(reg64) high
        );
        *$words = bytemuck::cast([low, high]);
    }};
}

#[expect(missing_docs, reason = "documented in the CPU half")]
impl Unit {
    #[inline(always)]
    pub fn load_if(&self, condition: bool, words: &mut [u32; 4]) {
        load_unit!(self, "relaxed", condition, words);
    }

    #[inline(always)]
    pub fn acquire_if(&self, condition: bool, words: &mut [u32; 4]) {
        load_unit!(self, "acquire", condition, words);
    }

    #[inline(always)]
    pub fn load(&self) -> [u32; 4] {
        let mut words = [0; 4];
        self.load_if(true, &mut words);
        words
    }

    #[inline(always)]
    pub fn store(&self, words: [u32; 4]) {
        let [low, high]: [u64; 2] = bytemuck::cast(words);
        access!(
            self.0[0].0,
            "{{ .reg .b128 unit; mov.b128 unit, {{{low}, {high}}}; st.relaxed.sys.global.b128 [{at}], unit; }}";
            low = in(reg64) low, high = in(reg64) high
        );
    }
}

/// Orders everything that this thread has done or seen before all that it does next, for the host too.
#[inline(always)]
pub fn system_fence() {
    // SAFETY: only orders accesses.
    unsafe { asm!("fence.acq_rel.sys;") }
}

macro_rules! atomic_access {
    ($number:ty, $reg:ident, $bits:literal, $($update:ident = $operation:literal),*) => {
        impl AtomicAccess for $number {
            #[inline(always)]
            unsafe fn load(cell: &UnsafeCell<Self>) -> Self {
                let value;
                access!(cell, "ld.relaxed.gpu.", $bits, " {value}, [{at}];"; value = out($reg) value);
                value
            }

            #[inline(always)]
            unsafe fn store(cell: &UnsafeCell<Self>, value: Self) {
                access!(cell, "st.relaxed.gpu.", $bits, " [{at}], {value};"; value = in($reg) value);
            }

            #[inline(always)]
            unsafe fn update(cell: &UnsafeCell<Self>, update: Update, value: Self) -> Self {
                let old;
                match update {
                    $(Update::$update => access!(cell, "atom.relaxed.gpu.", $operation, " {old}, [{at}], {value};"; old = out($reg) old, value = in($reg) value),)*
                    _ => access!(cell, "atom.relaxed.gpu.exch.", $bits, " {old}, [{at}], {value};"; old = out($reg) old, value = in($reg) value),
                }
                old
            }

            #[inline(always)]
            unsafe fn compare_and_swap(cell: &UnsafeCell<Self>, expected: Self, value: Self) -> Self {
                let old;
                access!(cell, "atom.relaxed.gpu.cas.", $bits, " {old}, [{at}], {expected}, {value};"; old = out($reg) old, expected = in($reg) expected, value = in($reg) value);
                old
            }
        }
    };
}

atomic_access!(
    u32,
    reg32,
    "b32",
    Add = "add.u32",
    Min = "min.u32",
    Max = "max.u32",
    And = "and.b32",
    Or = "or.b32",
    Xor = "xor.b32"
);
atomic_access!(
    i32,
    reg32,
    "b32",
    Add = "add.s32",
    Min = "min.s32",
    Max = "max.s32",
    And = "and.b32",
    Or = "or.b32",
    Xor = "xor.b32"
);
atomic_access!(
    u64,
    reg64,
    "b64",
    Add = "add.u64",
    Min = "min.u64",
    Max = "max.u64",
    And = "and.b64",
    Or = "or.b64",
    Xor = "xor.b64"
);
atomic_access!(
    i64,
    reg64,
    "b64",
    Add = "add.u64",
    Min = "min.s64",
    Max = "max.s64",
    And = "and.b64",
    Or = "or.b64",
    Xor = "xor.b64"
);
atomic_access!(f32, reg32, "b32", Add = "add.f32");
atomic_access!(f64, reg64, "b64", Add = "add.f64");
