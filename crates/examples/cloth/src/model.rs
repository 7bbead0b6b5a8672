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
    let mut shift = [0.0; 3];
    for axis in 0..3 {
        let fall = acceleration[axis] * (STEP_SECONDS * STEP_SECONDS);
        shift[axis] = mul_add(here[axis] - before.0[axis], INERTIA, fall);
    }
    for (down, right) in [
        (-1, -1),
        (-1, 0),
        (-1, 1),
        (0, -1),
        (0, 1),
        (1, -1),
        (1, 0),
        (1, 1),
    ] {
        let (row, column) = (
            row.wrapping_add_signed(down),
            column.wrapping_add_signed(right),
        );
        // Beyond the edge a particle is its own neighbour, which exerts no force.
        let neighbour = if row < side && column < side {
            (row * side + column) as usize
        } else {
            index
        };
        let Vector(there) = now[neighbour.min(now.len() - 1)];
        let span = [there[0] - here[0], there[1] - here[1], there[2] - here[2]];
        let squared = mul_add(
            span[0],
            span[0],
            mul_add(span[1], span[1], span[2] * span[2]),
        );
        let rest_squared = (down * down + right * right) as f32 * SPACING * SPACING;
        // Half the excess of the squared length is the stretch, to first order.
        let pull = mul_add(squared, 0.5 * STIFFNESS / rest_squared, -0.5 * STIFFNESS);
        for axis in 0..3 {
            shift[axis] = mul_add(pull, span[axis], shift[axis]);
        }
    }
    Vector([
        here[0] + shift[0],
        here[1] + shift[1],
        here[2] + shift[2],
        0.0,
    ])
}
