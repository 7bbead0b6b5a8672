//! Rows, tiles and declared scratch memory.

twins! {
    "use sentinel_kernel::*;
    fn handler<'a>(grid: &'a Grid, warp: &'a Warp, x: In<'a, u32>, y: InOut<'a, u32>, by_warps: Rows<'a, u32, Warp>,
        by_lanes: Rows<'a, u32, Thread>, by_blocks: Rows<'a, u32, Block>, tiles: Tiles<'a, u32, Block, 8, 8>) {",
    "}",

    dividing_an_output_in_the_handler: E0133
    right { let _: Rows<u32, Warp> = unsafe { Rows::new(y, 1) }; }
    wrong { let _: Rows<u32, Warp> = Rows::new(y, grid.index()); }

    tiling_an_output_in_the_handler: E0133
    right { let _: Tiles<u32, Warp, 8, 8> = unsafe { Tiles::new(y, 1) }; }
    wrong { let _: Tiles<u32, Warp, 8, 8> = Tiles::new(y, grid.index()); }

    sharing_rows_twice: E0382
    right { let _ = by_warps.share(grid); }
    wrong { let _ = (by_warps.share(grid), by_warps.share(grid)); }

    sharing_tiles_twice: E0382
    right { let _ = tiles.share(grid); }
    wrong { let _ = (tiles.share(grid), tiles.share(grid)); }

    filling_a_tile_twice: E0382
    right { for tile in tiles.share(grid) { tile.fill_with(|_| 0); } }
    wrong { for tile in tiles.share(grid) { tile.fill_with(|_| 0); tile.fill_with(|_| 1); } }

    rows_for_blocks_in_a_warp: E0277
    right { let _ = by_warps.share(warp); }
    wrong { let _ = by_blocks.share(warp); }

    tiles_for_blocks_in_a_warp: E0277
    right { let _ = tiles.share(grid); }
    wrong { let _ = tiles.share(warp); }

    sharing_rows_within_each_block_of_a_grid: E0277
    right { let _ = by_warps.share(grid); }
    wrong { let _ = by_warps.share(grid.block()); }

    sharing_elements_within_each_warp_of_a_grid: E0277
    right { let _ = y.share(grid); }
    wrong { let _ = y.share(grid.warp()); }

    taking_all_of_a_warps_row: E0599
    right { let _ = by_lanes.whole(grid); }
    wrong { let _ = by_warps.whole(grid); }

    keeping_a_row: E0521
    right { let _: Vec<(usize, &'a mut [u32])> = by_lanes.whole(grid).collect(); }
    wrong { fn keep(_: impl Sized + 'static) {} keep(by_lanes.whole(grid).next()); }

    writing_a_matrix: E0594
    right { let _ = x.matrix(grid, [1, 1])[[0, 0]]; }
    wrong { x.matrix(grid, [1, 1])[[0, 0]] = 1; }

    a_scan_of_the_whole_grid: E0599
    right { grid.block().prefix_sum(1); }
    wrong { grid.prefix_sum(1); }

    a_warp_inside_a_warp: E0599
    right { grid.block().warp(); }
    wrong { warp.warp(); }
}

twins! {
    "use {sentinel_host::*, sentinel_kernel::*};
    fn host(mut x: Buffer<u32>) {",
    "}",

    rows_of_a_buffer_that_is_read: E0502
    right { let _ = x.rows::<Warp>(1); let _ = x.read(); }
    wrong { let _ = (x.rows::<Warp>(1), x.read()); }

    rows_and_tiles_of_one_buffer: E0499
    right { let (a, b) = x.slice_mut(..).split_at(4); let _ = (a.rows::<Warp>(1), b.tiles::<Warp, 2, 2>(2)); }
    wrong { let _ = (x.rows::<Warp>(1), x.tiles::<Warp, 2, 2>(2)); }

    a_row_for_the_whole_grid: E0277
    right { x.rows::<Block>(1); }
    wrong { x.rows::<Grid>(1); }

    wide_elements_with_padding: E0277
    right { let _ = x.slice(..).cast::<Wide<u32, 4>>(); }
    wrong { let _ = x.slice(..).cast::<Wide<u32, 3>>(); }
}

twins! {
    "use sentinel_kernel::*;
    macro_rules! serve { ($scope:ty) => {
        #[derive(Command)]
        struct Example;
        impl Handler for Example {
            type Scope = $scope;
            fn run(self, _: &$scope) -> Result<(), Fault> { Ok(()) }
        }
        const _: internal::HandlerInfo = internal::HandlerInfo::of::<Example, ()>(\"\", 1);
    } }",
    "fn main() {}",

    plain_data_as_scratch: E0277
    right { serve!(Block<NoState, [Shared<f32>; 4]>); }
    wrong { serve!(Block<NoState, [f32; 4]>); }

    a_plain_field_in_scratch: E0277
    right { #[derive(Scratch)] struct Own(Shared<f32>, Atomic<u32>); }
    wrong { #[derive(Scratch)] struct Own(Shared<f32>, &'static u32); }

    an_enum_as_scratch
    right { #[derive(Scratch)] struct Own; }
    wrong { #[derive(Scratch)] enum Own {} }

    a_value_in_scratch_that_has_invalid_bits: E0277
    right { serve!(Block<NoState, Shared<u8>>); }
    wrong { serve!(Block<NoState, Shared<bool>>); }

    scratch_that_is_aligned_past_16: E0080
    right { #[derive(Scratch)] #[repr(align(16))] struct Own(Shared<u8>); serve!(Grid<NoState, Own>); }
    wrong { #[derive(Scratch)] #[repr(align(32))] struct Own(Shared<u8>); serve!(Grid<NoState, Own>); }

    scratch_for_one_lane: E0080
    right { serve!(Lanes<width::Warp, NoState, Shared<u8>>); }
    wrong { serve!(Lanes<width::Thread, NoState, Shared<u8>>); }

    sending_scratch_to_another_thread: E0277
    right { fn f(cell: &Atomic<u32>) { std::thread::scope(|s| { s.spawn(|| cell.get()); }); } }
    wrong { fn f(cell: &Shared<u32>) { std::thread::scope(|s| { s.spawn(|| cell.get()); }); } }

    keeping_scratch: E0521
    right { fn f(lanes: &Block<NoState, Shared<u8>>) { drop::<&Shared<u8>>(lanes.shared()); } }
    wrong { fn f(lanes: &Block<NoState, Shared<u8>>) { fn keep(_: impl Sized + 'static) {} keep(lanes.shared()); } }
}
