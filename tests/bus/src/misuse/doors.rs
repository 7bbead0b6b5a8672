//! The host's and the C interface's ways to raw memory, and the types that only a bus may make.

twins! {
    "use {sentinel_export::internal::*, sentinel_host::*, sentinel_kernel::InOut, sentinel_suite::*};
    fn host<C: Commands>(mut bus: Bus<Tests>, mut x: Buffer<u32>, c: &Interface<C>, words: Arguments) -> Result<(), Rejection> {",
    "Ok(()) }",

    a_handle_from_the_export_macros_helper: E0133
    right { let _: InOut<u32> = unsafe { sentinel_export::field!(words, a0 a1) }; }
    wrong { let _: InOut<u32> = sentinel_export::field!(words, a0 a1); }

    a_submit_through_the_c_interface: E0133
    right { unsafe { c.submit(0x10, 0, [8; 4], 0) }; }
    wrong { c.submit(0x10, 0, [8; 4], 0); }

    closing_the_c_interface_beside_a_submit: E0133
    right { unsafe { c.shutdown() }; }
    wrong { c.shutdown(); }

    raw_words: E0133
    right { unsafe { bus.submit_raw(1, [8]) }?; }
    wrong { bus.submit_raw(1, [8])?; }

    registering_memory: E0133
    right { let memory = (&[0u8][..]).into(); unsafe { bus.register(memory) }?; }
    wrong { let memory = (&[0u8][..]).into(); bus.register(memory)?; }

    a_token_that_outlives_its_buffer: E0505
    right { let of = unsafe { foreign::read_with_token(8, 1, &x) }; bus.submit(Digest::<Warp>::new(of))?; drop(x); }
    wrong { let of = unsafe { foreign::read_with_token(8, 1, &x) }; drop(x); bus.submit(Digest::<Warp>::new(of))?; }

    calling_device_memory_pinned: E0277
    right { let _: Buffer<u32> = bus.pinned(&[0u32])?.into(); }
    wrong { let _: Buffer<u32, Pinned> = x.into(); }

    moving_a_ticket: E0616
    right { let _ = bus.last().number(); }
    wrong { bus.last().end = 0; }

    reaching_a_queues_ring: E0616
    right { let _ = bus.queue()?.index(); }
    wrong { let _ = &bus.queue()?.producer; }
}
