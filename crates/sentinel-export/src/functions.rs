//! The C functions. cbindgen makes the header from this macro's body, so that is plain Rust.

/// Defines the C functions over a static `INTERFACE`.
#[doc(hidden)]
#[macro_export]
macro_rules! functions {
    () => {
        /// Opens the process's bus, and makes `device` the calling thread's CUDA device.
        ///
        /// `capacity` is rounded up to a power of two, and 0 means `SC_RING_CAPACITY_DEFAULT`. A
        /// `pin_core` of -1 leaves scheduling alone. Any other pins the calling thread and asks for
        /// `SCHED_FIFO`; a refusal is no error, and `sc_error` tells of it.
        ///
        /// # Safety
        ///
        /// Calls of `sc_init`, `sc_launch`, `sc_submit` and `sc_shutdown` must not overlap.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn sc_init(device: c_int, capacity: u32, pin_core: c_int) -> c_int {
            // SAFETY: promised by the caller.
            unsafe { INTERFACE.init(device, capacity, pin_core) }
        }

        /// Waits for the device's earlier work, then starts to run commands. Handlers can read
        /// `user_data`.
        ///
        /// # Safety
        ///
        /// As for `sc_init`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn sc_launch(user_data: *mut c_void) -> c_int {
            // SAFETY: promised by the caller.
            unsafe { INTERFACE.launch(user_data as u64) }
        }

        /// Sends a command without waiting. Returns a sequence id that wraps at 16 bits, or an error.
        ///
        /// A command with an unknown opcode or a null or misaligned pointer is sent, and fails.
        ///
        /// # Safety
        ///
        /// As for `sc_init`. The memory that the command names must stay valid, and nothing else may
        /// use it in a conflicting way, until a fence shows that it has finished.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn sc_submit(
            opcode: u8,
            flags: u8,
            a0: u64,
            a1: u64,
            a2: u64,
            a3: u64,
            fence: u32,
        ) -> c_int {
            // SAFETY: promised by the caller.
            unsafe { INTERFACE.submit(opcode, flags, [a0, a1, a2, a3], fence) }
        }

        /// Waits until a fence's value is at least `expected`. A timeout of 0 waits for ever.
        #[unsafe(no_mangle)]
        pub extern "C" fn sc_wait_fence(fence: u32, expected: u64, timeout_ns: u64) -> c_int {
            INTERFACE.wait_fence(fence, expected, timeout_ns)
        }

        /// A fence's value, or 0 if there is no such fence.
        #[unsafe(no_mangle)]
        pub extern "C" fn sc_fence_value(fence: u32) -> u64 {
            INTERFACE.fence_value(fence)
        }

        /// The commands that have been submitted and have not finished.
        #[unsafe(no_mangle)]
        pub extern "C" fn sc_pending() -> u32 {
            INTERFACE.pending()
        }

        /// 1 from launch until shutdown or a GPU fault, even while the kernel is parked. Else 0.
        #[unsafe(no_mangle)]
        pub extern "C" fn sc_is_running() -> c_int {
            INTERFACE.is_running().into()
        }

        /// Reads the counters, which are all 0 without a bus.
        ///
        /// # Safety
        ///
        /// `stats` must be null or writable.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn sc_get_stats(stats: *mut ScStats) {
            if !stats.is_null() {
                // SAFETY: promised by the caller.
                unsafe { stats.write(INTERFACE.stats()) }
            }
        }

        /// Lets the commands so far finish, and closes the bus. If any of them failed, it still
        /// returns `SC_OK`, and `sc_error` describes the first.
        ///
        /// # Safety
        ///
        /// As for `sc_init`.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn sc_shutdown() -> c_int {
            // SAFETY: promised by the caller.
            unsafe { INTERFACE.shutdown() }
        }

        /// What last went wrong on this thread. The next failure there overwrites the text.
        #[unsafe(no_mangle)]
        pub extern "C" fn sc_error() -> *const c_char {
            last_error()
        }
    };
}
