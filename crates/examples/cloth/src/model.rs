//! Verlet integration of a square of particles, each tied to its eight neighbours.

use bytemuck::{Pod, Zeroable};
use sentinel_kernel::math::mul_add;

/// The length of a step.
pub const STEP_SECONDS: f32 = 1.0 / 3840.0;
/// Metres between neighbours at rest.
pub const SPACING: f32 = 0.02;
/// The part of a spring's stretch that a step takes back.
const STIFFNESS: f32 = 0.25;
/// The part of its speed that a particle keeps over a step.
const INERTIA: f32 = 0.9995;

/// Rows down and columns to the right.
const NEIGHBOURS: [(i32, i32); 8] =
    [(-1, -1), (-1, 0), (-1, 1), (0, -1), (0, 1), (1, -1), (1, 0), (1, 1)];

/// A position or an acceleration: x, y (up) and z, padded for one wide load.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Vector(pub [f32; 4]);

/// Where a particle goes next, from where all are now and where it was before. The top row is fixed.
#[inline(always)]
pub fn advance(
    now: &[Vector],
    side: u32,
    index: usize,
    before: Vector,
    acceleration: [f32; 3],
) -> Vector {
    let (row, column) = (index as u32 / side, index as u32 % side);
    let Vector(here) = now[index];
    if row == 0 {
        return Vector(here);
    }
    // The padding is worked on too, so that each position is one load.
    let pushed = [acceleration[0], acceleration[1], acceleration[2], 0.0];
    let mut shift = each_axis(|axis| {
        mul_add(here[axis] - before.0[axis], INERTIA, pushed[axis] * (STEP_SECONDS * STEP_SECONDS))
    });
    for &(down, right) in &NEIGHBOURS {
        let (row, column) = (row.wrapping_add_signed(down), column.wrapping_add_signed(right));
        // Beyond the edge a particle is its own neighbour, which exerts no force.
        let neighbour =
            if row < side && column < side { row * side + column } else { index as u32 };
        let Vector(there) = now[neighbour.min(now.len() as u32 - 1) as usize];
        let span = each_axis(|axis| there[axis] - here[axis]);
        let squared = span.iter().fold(0.0, |sum, &part| mul_add(part, part, sum));
        let rest_squared = (down * down + right * right) as f32 * SPACING * SPACING;
        // Half the excess of the squared length is the stretch, to first order.
        let pull = mul_add(squared, 0.5 * STIFFNESS / rest_squared, -0.5 * STIFFNESS);
        shift = each_axis(|axis| mul_add(pull, span[axis], shift[axis]));
    }
    Vector(each_axis(|axis| here[axis] + shift[axis]))
}

#[inline(always)]
fn each_axis(value: impl Fn(usize) -> f32) -> [f32; 4] {
    [value(0), value(1), value(2), value(3)]
}
