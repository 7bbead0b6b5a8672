//! `export!` over a table of the user's. Only a library goes to the GPU, so this runs on the CPU backend.

use std::ffi::CStr;
use std::ptr;

use sentinel_export::{SC_FLAG_FENCE_SIGNAL, SC_OK, ScStats, set_backend};
use sentinel_host::Backend;

use library::*;

mod library {
    #![forbid(unsafe_code)]

    use sentinel_kernel::{Command, Fault, Handler, InOut, Thread, table};
    use sentinel_ops::{Fill, Saxpy, Sum};

    /// Writes the table's state at `index`.
    #[derive(Command)]
    pub struct Tell<'a>(InOut<'a, u64>, u8);

    impl Handler for Tell<'_> {
        type Scope = Thread<u64>;

        fn run(self, lane: &Self::Scope) -> Result<(), Fault> {
            self.0.whole(lane)[usize::from(self.1)] = *lane.state();
            Ok(())
        }
    }

    table!(pub Mine: u64 { Sum = 0x20, Fill<f32>, Saxpy, Tell = 0xff });

    sentinel_export::export!(Mine {
        Fill<f32> { to: a0[a1], value: a2 },
        Saxpy { a: a0, x: a1[a3], y: a2[a3] },
        Tell { 0: a0[a1], 1: a2 },
    });
}

#[test]
#[allow(unsafe_code)]
fn c_reaches_the_handlers_that_are_listed() {
    set_backend(Backend::Cpu);
    let (mut x, mut y, mut told) = ([0f32; 5], [1f32; 5], [0u64; 2]);
    let (x_at, y_at, told_at) =
        (x.as_mut_ptr() as u64, y.as_mut_ptr() as u64, told.as_mut_ptr() as u64);
    let (bits, mut stats) = (|value: f32| u64::from(value.to_bits()), ScStats::default());
    let commands = [
        (0x21, [x_at, 5, bits(1.5), 0]),
        (0x22, [bits(2.0), x_at, y_at, 4]),
        // Out of bounds, so it panics.
        (0xff, [told_at, 2, 2, 0]),
        // In the table, but not exported.
        (0x20, [x_at, 5, 0, 0]),
        (0xff, [told_at, 2, 1, 0]),
    ];
    // SAFETY: one thread, and the arrays are left alone until the bus has shut down.
    let error = unsafe {
        assert_eq!(sc_init(0, 0, -1), SC_OK);
        assert_eq!(sc_launch(ptr::without_provenance_mut(0x1234_5678_9abc)), SC_OK);
        for (opcode, [a0, a1, a2, a3]) in commands {
            assert!(sc_submit(opcode, SC_FLAG_FENCE_SIGNAL, a0, a1, a2, a3, 7) >= 0);
        }
        assert_eq!(sc_wait_fence(7, 5, 30_000_000_000), SC_OK);
        sc_get_stats(&mut stats);
        assert_eq!(sc_shutdown(), SC_OK);
        CStr::from_ptr(sc_error()).to_string_lossy()
    };
    assert_eq!((y, told), ([4.0, 4.0, 4.0, 4.0, 1.0], [0, 0x1234_5678_9abc]));
    assert_eq!((stats.commands_processed, stats.commands_errors), (5, 2));
    assert!(error.contains("Tell panicked at"), "{error}");
}
