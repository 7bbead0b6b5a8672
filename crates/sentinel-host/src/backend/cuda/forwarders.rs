//! Lets a program start on a machine with no driver.
//!
//! cust links `libcuda.so.1`, and the loader ends a program whose libraries are missing. So this module
//! defines the driver's functions itself, each as a jump through a slot that is filled before `main`.
//! They are hidden, so a shared library made of this crate does not stand in for the driver.

use std::arch::global_asm;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

use cust::sys::CUresult;
use nix::libc;

#[repr(C)]
struct Slot {
    target: *mut c_void,
    /// Null after the last.
    name: *const c_char,
}

#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        r"jmp qword ptr [rip + .Lslot_\name]"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        r"adrp x16, .Lslot_\name; ldr x16, [x16, :lo12:.Lslot_\name]; br x16"
    };
}

global_asm!(
    r#"
    .macro forward names:vararg
    .irp name, \names
    .pushsection .text.sentinel_forwarders, "ax"
    .balign 4
    .weak \name
    .hidden \name
    .type \name, %function
    \name:"#,
    jump!(),
    r#"
    .popsection
    .pushsection .rodata.sentinel_forwarders, "a"
    .Lname_\name: .asciz "\name"
    .popsection
    .Lslot_\name: .quad {missing}, .Lname_\name
    .endr
    .endm

    .pushsection .data.sentinel_forwarders, "aw"
    .balign 8
    .globl sentinel_driver_slots
    .hidden sentinel_driver_slots
    sentinel_driver_slots:"#,
    include_str!("functions.s"),
    ".quad 0, 0",
    ".popsection",
    ".purgem forward",
    missing = sym missing,
);

unsafe extern "C" {
    static mut sentinel_driver_slots: Slot;
}

/// Runs ahead of the constructors that have no priority, which may use the bus.
#[used]
#[unsafe(link_section = ".init_array.00101")]
static LOAD: extern "C" fn() = load;

static LOAD_ERROR: OnceLock<String> = OnceLock::new();

/// Why the driver's library could not be loaded.
pub fn load_error() -> Option<&'static str> {
    LOAD_ERROR.get().map(String::as_str)
}

/// Stands for any function that the driver lacks. In the C ABI the caller disposes of the arguments.
extern "C" fn missing() -> CUresult {
    CUresult::CUDA_ERROR_NO_DEVICE
}

/// Stands for `cuGetErrorString`, without which cust cannot print an error.
extern "C" fn explain(_: u32, text: &mut *const c_char) -> CUresult {
    *text = c"no driver: libcuda.so.1 could not be loaded".as_ptr();
    CUresult::CUDA_SUCCESS
}

extern "C" fn load() {
    // SAFETY: the slots are as the assembly above lays them out, and nothing calls through them until
    // this has returned. The library is never closed.
    unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL);
        if driver.is_null() {
            LOAD_ERROR.get_or_init(|| CStr::from_ptr(libc::dlerror()).to_string_lossy().into());
        }
        let mut slot = &raw mut sentinel_driver_slots;
        while let Slot { target, name } = &mut *slot
            && !name.is_null()
        {
            if driver.is_null() {
                if CStr::from_ptr(*name) == c"cuGetErrorString" {
                    *target = explain as *mut c_void;
                }
            } else if let Some(function) = libc::dlsym(driver, *name).as_mut() {
                *target = function;
            }
            slot = slot.add(1);
        }
    }
}
