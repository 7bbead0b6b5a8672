//! What safe code must not compile, each beside a twin that differs only in the mistake and does.
//!
//! Stable rustdoc ignores the error codes. `RUSTC_BOOTSTRAP=1 cargo test --doc` checks them too.

/// Makes two doctests of each case, by putting either snippet between the same two texts.
macro_rules! twins {
    ($before:literal, $after:literal, $($name:ident $(: $code:ident)?
        right { $($right:tt)* }
        wrong { $($wrong:tt)* }
    )*) => {$(
        #[doc = concat!("```no_run\n", $before, stringify!($($right)*), $after, "\n```")]
        #[doc = concat!("```compile_fail", $(",", stringify!($code),)? "\n", $before, stringify!($($wrong)*), $after, "\n```")]
        mod $name {}
    )*};
}

twins! {
    "use {sentinel_host::*, sentinel_kernel::List, sentinel_suite::*};
    fn host(mut bus: Bus<Tests>, mut x: Buffer<u32, Pinned>, mut y: Buffer<u32>) -> Result<()> {",
    "Ok(()) }",

    reading_and_writing_one_buffer_in_a_command: E0502
    right { bus.submit(Blend::<Block>::new(x.write(), y.read()))?; }
    wrong { bus.submit(Blend::<Block>::new(x.write(), x.read()))?; }

    writing_a_buffer_that_a_list_reads: E0502
    right { bus.submit(Gather(x.write(), List::new(&[y.read()])))?; }
    wrong { bus.submit(Gather(x.write(), List::new(&[x.read()])))?; }

    reading_a_buffer_that_is_updated_atomically: E0502
    right { bus.submit(Histogram(x.read(), y.atomics()))?; }
    wrong { bus.submit(Histogram(y.read(), y.atomics()))?; }

    two_mutable_slices_that_may_overlap: E0499
    right { let (a, b) = x.slice_mut(..).split_at(1); let _ = (a.write(), b.write()); }
    wrong { let (a, b) = (x.slice_mut(..2), x.slice_mut(1..)); let _ = (a.write(), b.write()); }

    sending_a_mutable_handle_twice: E0382
    right { let to = x.write(); bus.submit(Step::<Warp>::new(to, 1))?; }
    wrong { let to = x.write(); bus.submit(Step::<Warp>::new(to, 1))?; bus.submit(Step::<Warp>::new(to, 2))?; }

    sending_a_handle_of_a_dropped_buffer: E0505
    right { let of = x.read(); bus.submit(Digest::<Warp>::new(of))?; drop(x); }
    wrong { let of = x.read(); drop(x); bus.submit(Digest::<Warp>::new(of))?; }

    a_handle_that_outlives_its_buffer: E0597
    right { let _: sentinel_kernel::In<'_, u32> = x.read(); }
    wrong { let _: sentinel_kernel::In<'static, u32> = x.read(); }

    sending_a_buffer_that_the_host_is_reading: E0502
    right { let seen = x.as_slice()?; bus.submit(Digest::<Warp>::new(x.read()))?; let _ = seen.len(); }
    wrong { let seen = x.as_slice()?; bus.submit(Step::<Warp>::new(x.write(), 1))?; let _ = seen.len(); }

    sending_a_buffer_that_the_host_is_writing: E0502
    right { let own = x.as_mut_slice()?; own[0] = 1; bus.submit(Digest::<Warp>::new(x.read()))?; }
    wrong { let own = x.as_mut_slice()?; bus.submit(Digest::<Warp>::new(x.read()))?; own[0] = 1; }

    writing_a_buffer_twice_in_a_wave: E0499
    right { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; wave.submit(Step::<Warp>::new(y.write(), 1))?; }
    wrong { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; wave.submit(Step::<Warp>::new(x.write(), 1))?; }

    reading_what_a_wave_writes: E0502
    right { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; wave.call(Digest::<Warp>::new(y.read()))?; }
    wrong { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; wave.call(Digest::<Warp>::new(x.read()))?; }

    dropping_a_buffer_in_the_middle_of_its_wave: E0505
    right { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; wave.submit(Nop)?; drop(x); }
    wrong { let mut wave = bus.wave(); wave.submit(Step::<Warp>::new(x.write(), 1))?; drop(x); wave.submit(Nop)?; }

    using_a_queue_in_the_middle_of_its_wave: E0499
    right { let mut wave = bus.wave(); wave.submit(Nop)?; bus.submit(Nop)?; }
    wrong { let mut wave = bus.wave(); bus.submit(Nop)?; wave.submit(Nop)?; }

    shortening_the_borrows_of_a_wave
    right { fn pass<'long: 'short, 'short>(wave: Wave<'long, Tests>) -> Wave<'long, Tests> { wave } }
    wrong { fn pass<'long: 'short, 'short>(wave: Wave<'long, Tests>) -> Wave<'short, Tests> { wave } }

    two_producers_on_one_queue: E0499
    right { let mut other = bus.queue()?; std::thread::scope(|s| { s.spawn(|| other.submit(Nop)); s.spawn(|| bus.submit(Nop)); }); }
    wrong { std::thread::scope(|s| { s.spawn(|| bus.submit(Nop)); s.spawn(|| bus.submit(Nop)); }); }

    viewing_a_handle_on_the_host: E0277
    right { fn view(x: &Buffer<u32>, lanes: &sentinel_kernel::Block) { x.read().view(lanes); } }
    wrong { x.read().view(&bus); }

    making_a_scope_on_the_host: E0133
    right { fn make() -> sentinel_kernel::Block { unsafe { sentinel_kernel::Scope::new(todo!()) } } }
    wrong { fn make() -> sentinel_kernel::Block { sentinel_kernel::Scope::new(todo!()) } }

    borrowing_device_memory: E0599
    right { x.as_slice()?; y.to_vec()?; }
    wrong { y.as_slice()?; }

    borrowing_device_memory_mutably: E0599
    right { x.slice_mut(..).as_mut_slice()?; }
    wrong { y.slice_mut(..).as_mut_slice()?; }

    a_buffer_of_elements_that_are_not_plain: E0277
    right { bus.pinned(&[1u8])?; }
    wrong { bus.pinned(&[true])?; }

    a_foreign_pointer_in_safe_code: E0133
    right { let _ = unsafe { foreign::read::<u32>(x.address(), 1) }; }
    wrong { let _ = foreign::read::<u32>(x.address(), 1); }

    a_command_that_the_table_lacks: E0277
    right { bus.submit(Echo(1u8))?; }
    wrong { bus.submit(Echo(1u16))?; }

    requesting_from_a_command_with_no_result: E0277
    right { bus.request(Reflect::<Warp>::new(&[], 0, 0, sentinel_kernel::Out::new(1)))?; }
    wrong { bus.request(Step::<Warp>::new(x.write(), 1))?; }

    a_queue_of_another_table: E0308
    right { let _: Queue<Tests> = bus.queue()?; }
    wrong { let _: Queue<sentinel_ops::Ops> = bus.queue()?; }

    opening_with_the_wrong_state: E0308
    right { Bus::<sentinel_suite_extras::Extras>::open_with_state(Config::default(), [0; 40])?; }
    wrong { Bus::<sentinel_suite_extras::Extras>::open_with_state(Config::default(), ())?; }
}

twins! {
    "use sentinel_kernel::*;
    #[derive(Command)]
    pub struct Example<'a> { x: In<'a, u32>, y: InOut<'a, u32> }
    impl Handler for Example<'_> {
        type Scope = Block<u32>;
        fn run(self, lanes: &Block<u32>) -> Result<(), Fault> {",
    "Ok(()) } }",

    sharing_a_mutable_handle_twice: E0382
    right { let _first = self.y.share(lanes); }
    wrong { let _first = self.y.share(lanes); let _second = self.y.share(lanes); }

    copying_a_mutable_handle: E0277
    right { let _ = Clone::clone(&self.x); }
    wrong { let _ = Clone::clone(&self.y); }

    slicing_a_mutable_handle: E0608
    right { let _ = &self.x.view(lanes)[1..]; }
    wrong { let _ = &self.y[1..]; }

    slicing_a_share: E0608
    right { let _ = self.y.share(lanes).get_mut(1); }
    wrong { let _ = &self.y.share(lanes)[1..]; }

    taking_a_whole_buffer_on_many_lanes: E0308
    right { self.y.share(lanes); }
    wrong { self.y.whole(lanes); }

    sharing_by_a_narrower_scope: E0277
    right { fn share(y: InOut<u32>, grid: &Grid) { y.share(grid); } }
    wrong { fn share(y: InOut<u32>, grid: &Grid) { y.share(grid.block()); } }

    two_references_to_one_element: E0499
    right { let mut y = self.y.share(lanes); drop(y.get_mut(0)); drop(y.get_mut(0)); }
    wrong { let mut y = self.y.share(lanes); drop((y.get_mut(0), y.get_mut(0))); }

    writing_through_a_view: E0594
    right { let _ = self.x.view(lanes)[0]; }
    wrong { self.x.view(lanes)[0] = 1; }

    writing_the_state: E0594
    right { let _ = *lanes.state(); }
    wrong { *lanes.state() = 1; }

    keeping_a_view: E0521
    right { fn keep(_: &[u32]) {} keep(self.x.view(lanes)); }
    wrong { fn keep(_: &'static [u32]) {} keep(self.x.view(lanes)); }

    keeping_scratch_memory: E0521
    right { fn keep(_: &[Atomic<u32>]) {} keep(lanes.scratch()); }
    wrong { fn keep(_: &'static [Atomic<u32>]) {} keep(lanes.scratch()); }

    lending_a_lane_to_another_thread: E0277
    right { fn lend(_: impl Send) {} lend(lanes.index()); }
    wrong { fn lend(_: impl Send) {} lend(lanes); }

    a_barrier_across_a_grid: E0599
    right { fn meet(grid: &Grid) { grid.block().barrier() } }
    wrong { fn meet(grid: &Grid) { grid.barrier() } }
}

twins! {
    "use sentinel_kernel::*;
    macro_rules! serve { ($command:ty, $reply:ty, $scope:ty) => {
        impl Handler<$reply> for $command {
            type Scope = $scope;
            fn run(self, _: &$scope) -> Result<$reply, Fault> { Ok(Zeroable::zeroed()) }
        }
    } }",
    "fn main() {}",

    a_field_that_is_not_plain: E0277
    right { #[derive(Command)] struct Flag(u8); }
    wrong { #[derive(Command)] struct Flag(bool); }

    a_mutable_slice_as_a_field: E0277
    right { #[derive(Command)] struct Look<'a>(&'a [u32]); }
    wrong { #[derive(Command)] struct Look<'a>(&'a mut [u32]); }

    a_static_slice_as_a_field
    right { #[derive(Command)] struct Keep<'a>(&'a [u32]); }
    wrong { #[derive(Command)] struct Keep(&'static [u32]); }

    a_slice_that_is_not_plain: E0277
    right { #[derive(Command)] struct Look<'a>(&'a [u8]); }
    wrong { #[derive(Command)] struct Look<'a>(&'a [&'a u8]); }

    two_results: E0080
    right { #[derive(Command)] struct Ask<'a>(Out<'a, u8>, u8); serve!(Ask<'_>, (), Thread); table!(Ops { Ask }); }
    wrong { #[derive(Command)] struct Ask<'a>(Out<'a, u8>, Out<'a, u8>); serve!(Ask<'_>, (), Thread); table!(Ops { Ask }); }

    sharing_a_result_twice: E0382
    right { fn share(out: Out<u8>, lanes: &Block) { out.share(lanes); } }
    wrong { fn share(out: Out<u8>, lanes: &Block) { out.share(lanes); out.share(lanes); } }

    a_list_of_mutable_handles: E0277
    right { #[derive(Command)] struct Many<'a>(List<'a, In<'a, u32>, 4>); }
    wrong { #[derive(Command)] struct Many<'a>(List<'a, InOut<'a, u32>, 4>); }

    a_static_handle_as_a_field
    right { #[derive(Command)] struct Keep<'a>(In<'a, u32>); }
    wrong { #[derive(Command)] struct Keep(In<'static, u32>); }

    a_handler_that_asks_for_static_handles
    right { #[derive(Command)] struct Keep<'a>(In<'a, u32>); serve!(Keep<'_>, (), Thread); table!(Ops { Keep }); }
    wrong { #[derive(Command)] struct Keep<'a>(In<'a, u32>); serve!(Keep<'static>, (), Thread); table!(Ops { Keep<'static> }); }

    a_command_that_is_too_large: E0080
    right { #[derive(Command)] struct Large([u8; 1536]); serve!(Large, (), Thread); table!(Ops { Large }); }
    wrong { #[derive(Command)] struct Large([u8; 1537]); serve!(Large, (), Thread); table!(Ops { Large }); }

    a_reply_that_is_too_large: E0080
    right { #[derive(Command)] struct Ask; serve!(Ask, [u8; 48], Thread); table!(Ops { Ask }); }
    wrong { #[derive(Command)] struct Ask; serve!(Ask, [u8; 49], Thread); table!(Ops { Ask }); }

    a_reply_that_is_not_plain: E0277
    right { #[derive(Command)] struct Ask; serve!(Ask, u8, Thread); table!(Ops { Ask }); }
    wrong { #[derive(Command)] struct Ask; serve!(Ask, bool, Thread); table!(Ops { Ask }); }

    a_handler_that_reads_another_state: E0277
    right { #[derive(Command)] struct Read; serve!(Read, (), Thread<u64>); table!(Ops: u64 { Read }); }
    wrong { #[derive(Command)] struct Read; serve!(Read, (), Thread<u64>); table!(Ops: u32 { Read }); }

    an_opcode_that_is_taken
    right { table!(Ops { sentinel_ops::Sum = 7, sentinel_ops::Saxpy = 8 }); }
    wrong { table!(Ops { sentinel_ops::Sum = 7, sentinel_ops::Saxpy = 7 }); }
}

mod doors;
mod parts;

// The kernel's hidden items, and the traits that only it may implement.
twins! {
    "use sentinel_kernel::{*, internal::*, width::{Together, Width}, wire::*};
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[bytemuck(crate = \"sentinel_kernel::bytemuck\")]
    #[repr(C)]
    struct Own;",
    "fn main() {}",

    a_width_of_ones_own: E0277
    right { fn kind<W: Width>() -> Kind { W::KIND } }
    wrong { impl Width for Own { const KIND: Kind = Kind::Grid; } }

    barriers_for_a_grid: E0117
    right { fn meet<W: Together>(team: &Team<W>) { team.barrier() } }
    wrong { impl Together for width::Grid {} }

    a_scope_of_ones_own: E0277
    right { fn place(lanes: &impl Scope) -> (usize, usize) { lanes.place() } }
    wrong { impl Scope for Own { type State = (); const KIND: Kind = Kind::Block; fn place(&self) -> (usize, usize) { (0, 1) } } }

    a_scope_from_another_lanes_context: E0133
    right { fn narrow(lanes: &Block) -> Thread { unsafe { Scope::new(lanes.context()) } } }
    wrong { fn narrow(lanes: &Block) -> Thread { Scope::new(lanes.context()) } }

    an_atomic_number_of_ones_own: E0277
    right { fn get<T: AtomicNumber>(cell: &Atomic<T>) -> T { cell.get() } }
    wrong { impl AtomicNumber for Own {} }

    an_atomic_access_to_a_local: E0133
    right { fn get<T: AtomicNumber>(cell: &core::cell::UnsafeCell<T>) -> T { unsafe { T::load(cell) } } }
    wrong { fn get<T: AtomicNumber>(cell: &core::cell::UnsafeCell<T>) -> T { T::load(cell) } }

    an_atomic_on_the_stack: E0423
    right { fn keep(_: &Atomic<u32>) {} }
    wrong { fn make() -> Atomic<u32> { Atomic(0.into()) } }

    a_float_of_ones_own: E0277
    right { fn root<F: math::Float>(x: F) -> F { math::sqrt(x) } }
    wrong { impl math::Float for Own {} }

    a_handle_from_an_address: E0133
    right { fn forge(extent: Extent) -> In<'static, u8> { unsafe { In::from_extent(extent) } } }
    wrong { fn forge(extent: Extent) -> In<'static, u8> { In::from_extent(extent) } }

    decoding_a_field: E0133
    right { fn again<'a>(words: &mut Decoder<'a>) -> InOut<'a, u8> { unsafe { Argument::decode(words) } } }
    wrong { fn again<'a>(words: &mut Decoder<'a>) -> InOut<'a, u8> { Argument::decode(words) } }

    decoding_a_command: E0133
    right { fn again(words: &mut Decoder) -> Nop { unsafe { Command::decode(words) } } }
    wrong { fn again(words: &mut Decoder) -> Nop { Command::decode(words) } }

    a_field_from_a_value: E0133
    right { fn forge<'a>(value: reflect::Value<'a>) -> InOut<'a, u8> { unsafe { Argument::from_value(value) } } }
    wrong { fn forge<'a>(value: reflect::Value<'a>) -> InOut<'a, u8> { Argument::from_value(value) } }

    a_command_from_values: E0133
    right { fn forge() -> Nop { unsafe { Command::from_values(&[]) } } }
    wrong { fn forge() -> Nop { Command::from_values(&[]) } }

    a_load_past_an_inputs_end: E0133
    right { fn past(words: &[u32]) -> u32 { unsafe { Inputs::load(&words, 9) } } }
    wrong { fn past(words: &[u32]) -> u32 { Inputs::load(&words, 9) } }

    viewing_other_lanes_own_inputs: E0599
    right { fn all(words: InOwn<u32>, lanes: &Grid) { words.share(lanes); } }
    wrong { fn all(words: InOwn<u32>, lanes: &Grid) { words.view(lanes); } }

    claiming_that_a_table_serves_a_command: E0200
    right { unsafe impl Serves<Own> for sentinel_ops::Ops { const HANDLER: HandlerInfo = <Self as Serves<Nop>>::HANDLER; } }
    wrong { impl Serves<Own> for sentinel_ops::Ops { const HANDLER: HandlerInfo = <Self as Serves<Nop>>::HANDLER; } }

    a_link_to_any_address: E0133
    right { fn ring() -> Ring { Ring::new(unsafe { Link::new(64) }, 2) } }
    wrong { fn ring() -> Ring { Ring::new(Link::new(64), 2) } }

    following_a_link: E0624
    right { fn follow(link: Link<u8>) -> u64 { link.address() } }
    wrong { fn follow(link: Link<u8>) -> u8 { *link.get() } }

    sending_a_reply_anywhere: E0624
    right { fn send(to: ReplyTo) -> u64 { to.cell } }
    wrong { fn send(to: ReplyTo) { unsafe { to.send(0u32) } } }

    running_a_block: E0133
    right { fn run(mut block: CpuBlock, launch: Launch) { unsafe { block.run::<sentinel_ops::Ops>(launch) } } }
    wrong { fn run(mut block: CpuBlock, launch: Launch) { block.run::<sentinel_ops::Ops>(launch) } }
}
