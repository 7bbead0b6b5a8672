//! Reads payloads where they were received, and writes them into their image in one pass.
//!
//! A lane owns whole [`Pixels`] of the image, here called elements. The bytes of payload that make
//! one element are its window.

use core::marker::PhantomData;

use bytemuck::Pod;
use sentinel_kernel::{Block, In, InOut, Share};

use crate::loads::{for_each_loaded, load};
use crate::span::Gaps;
use crate::{Pixel, PixelType, Pixels, Span};

const ELEMENT: u32 = size_of::<Pixels>() as u32;

/// The work of one command of a stage. It takes 40 of the 48 bytes that a command can have and
/// still reach the GPU in a single read.
pub struct Fragments<'a> {
    /// Packet memory from the first payload to the last, in whole [`Pixels`].
    pub packets: In<'a, u16>,
    /// Where the payloads are, and where they belong.
    pub span: Span,
    /// The part of the image that they cover, from the [`Pixels`] that has the first pixel.
    pub image: InOut<'a, Pixels>,
}

impl Fragments<'_> {
    /// Writes `map(index, pixel)` to each pixel's place, where `index` counts from the start of the
    /// image. Every lane of the block calls this.
    #[inline(always)]
    pub fn place<State: 'static>(self, lanes: &Block<State>, map: impl Fn(usize, u16) -> u16) {
        self.convert(lanes, map);
    }

    /// As [`place`](Self::place), for any types of pixel. Packed pixels come as `u16`.
    #[inline(always)]
    pub fn convert<I: Pixel, O: Pixel, State: 'static>(
        self,
        lanes: &Block<State>,
        map: impl Fn(usize, I) -> O,
    ) {
        self.convert_in_steps(lanes, map, |pixel| pixel);
    }

    /// As [`convert`](Self::convert), with the map in two steps. If pixels come out with 32 bits,
    /// `look_up` runs for four of them before `finish` does, so that its loads overlap.
    #[inline(always)]
    pub(crate) fn convert_in_steps<I: Pixel, T, O: Pixel, State: 'static>(
        self,
        lanes: &Block<State>,
        look_up: impl Fn(usize, I) -> T,
        finish: impl Fn(T) -> O,
    ) {
        let (span, elements) = (self.span, self.image.len() as u32);
        let packets = bytemuck::cast_slice(self.packets.view(lanes));
        let (image, types) = (self.image.share(lanes), PhantomData);
        if span.is_fill() {
            fill(span, packets[0], image);
        } else if matches!(I::TYPE, PixelType::U16) && span.is_packed() {
            Placer::<I, O, _, _, true> { span, packets, elements, look_up, finish, types }
                .run(lanes, image);
        } else {
            Placer::<I, O, _, _, false> { span, packets, elements, look_up, finish, types }
                .run(lanes, image);
        }
    }
}

#[inline(always)]
fn fill(span: Span, value: Pixels, image: Share<'_, Pixels>) {
    for (element, place) in image {
        let start = (span.first / ELEMENT + element as u32) * ELEMENT;
        let bytes_before = |offset: u32| match offset.saturating_sub(start) {
            ELEMENT.. => u128::MAX,
            bytes => (1 << (8 * bytes)) - 1,
        };
        let hole = bytes_before(span.first + span.bytes) & !bytes_before(span.first);
        let new = place.bits() & !hole | value.bits() & hole;
        *place = Pixels([new as u32, (new >> 32) as u32, (new >> 64) as u32, (new >> 96) as u32]);
    }
}

struct Placer<'a, I, O, F, G, const PACKED: bool> {
    span: Span,
    packets: &'a [Pixels],
    elements: u32,
    look_up: F,
    finish: G,
    types: PhantomData<fn(I) -> O>,
}

impl<I: Pixel, T, O: Pixel, F, G, const PACKED: bool> Placer<'_, I, O, F, G, PACKED>
where
    F: Fn(usize, I) -> T,
    G: Fn(T) -> O,
{
    /// The bits of a pixel in a payload, the pixels in an element, and the bytes in a window.
    const BITS: u32 = if PACKED { 12 } else { 8 * size_of::<I>() as u32 };
    const PIXELS: u32 = ELEMENT / size_of::<O>() as u32;
    const WINDOW: u32 = Self::PIXELS * Self::BITS / 8;

    #[inline(always)]
    fn run<State: 'static>(&self, lanes: &Block<State>, mut image: Share<'_, Pixels>) {
        let Span { first, bytes, fragment, gap, .. } = self.span;
        let offsets = self.span.skip() | first | u32::from(fragment | gap);
        let is_by_windows = Self::WINDOW <= ELEMENT.min(fragment.into());
        if Self::WINDOW == ELEMENT && offsets.is_multiple_of(ELEMENT) {
            self.place_aligned(lanes, &mut image, Pixels::bits);
        } else if Self::WINDOW == 8 && offsets.is_multiple_of(8) {
            self.place_aligned::<u64, _>(lanes, &mut image, u128::from);
        } else if is_by_windows {
            self.place_shifted(lanes, &mut image);
        }

        // What is left are the first and last elements, if other commands have a part in them.
        if !is_by_windows
            || !first.is_multiple_of(Self::WINDOW)
            || !bytes.is_multiple_of(Self::WINDOW)
        {
            let step = if is_by_windows { self.elements.max(2) - 1 } else { 1 };
            for element in (0..self.elements).step_by(step as usize) {
                if !(is_by_windows && self.is_whole(element))
                    && let Some(place) = image.get_mut(element as usize)
                {
                    self.place_one_by_one(element, bytemuck::cast_slice_mut(&mut place.0));
                }
            }
        }
    }

    /// Each window is one aligned `Unit` of a payload.
    #[inline(always)]
    fn place_aligned<Unit: Pod, State: 'static>(
        &self,
        lanes: &Block<State>,
        image: &mut Share<'_, Pixels>,
        bits: impl Fn(Unit) -> u128,
    ) {
        let Span { bytes, fragment, gap, .. } = self.span;
        let (units, whole) = (bytemuck::cast_slice(self.packets), bytes / Self::WINDOW);
        let (skip, mut places) = (self.span.skip() / Self::WINDOW, image.iter_mut());

        // A lone packet, whose image is probably being waited for, takes the shortest way.
        if gap == 0 && whole <= lanes.count() as u32 {
            if let Some((element, place)) = places.next().filter(|(i, _)| (*i as u32) < whole) {
                *place = self.mapped(element as u32, bits(load(units, skip + element as u32)));
            }
            return;
        }
        let gaps = Gaps::new(u32::from(fragment) / Self::WINDOW, u32::from(gap) / Self::WINDOW);
        for_each_loaded::<8, _, _>(
            lanes,
            whole,
            #[inline(always)]
            |element| load(units, skip + gaps.locate(element).0),
            #[inline(always)]
            |element, unit| {
                if let Some((_, place)) = places.next() {
                    *place = self.mapped(element, bits(unit));
                }
            },
        );
    }

    /// Windows start at any byte, and some go on in the next payload.
    #[inline(always)]
    fn place_shifted<State: 'static>(&self, lanes: &Block<State>, image: &mut Share<'_, Pixels>) {
        let (gaps, mut places) = (self.gaps(), image.iter_mut());
        for_each_loaded::<4, _, _>(
            lanes,
            self.elements,
            #[inline(always)]
            |element| {
                let (address, left) = gaps.locate(self.position(element).min(self.span.bytes));
                self.load_around(address, left.min(Self::WINDOW))
            },
            #[inline(always)]
            |element, around| {
                let Some((_, place)) = places.next().filter(|_| self.is_whole(element)) else {
                    return;
                };
                let (address, left) = gaps.locate(self.position(element));
                let mut window = self.shifted(address, around);
                if left < Self::WINDOW {
                    // The next lane has asked for these bytes already.
                    let next = address + left + u32::from(self.span.gap);
                    let rest = self.shifted(next, self.load_around(next, Self::WINDOW - left));
                    window = window & ((1 << (8 * left)) - 1) | rest << (8 * left);
                }
                *place = self.mapped(element, window);
            },
        );
    }

    /// Places those pixels of an element that this command has bytes of.
    #[inline(always)]
    fn place_one_by_one(&self, element: u32, places: &mut [O]) {
        let (gaps, payloads): (_, &[u8]) = (self.gaps(), bytemuck::cast_slice(self.packets));
        let (own, end) = (self.first_pixel(element), self.span.first + self.span.bytes);
        let first = own.max(self.span.first * 8 / Self::BITS);
        for index in first..(own + Self::PIXELS).min((end * 8).div_ceil(Self::BITS)) {
            let place = &mut places[(index % Self::PIXELS) as usize];
            let (start, len) = (index * Self::BITS / 8, Self::BITS.div_ceil(8));
            let (mut bits, mut found) = (0, 0);
            for byte in 0..len {
                let position = (start + byte).wrapping_sub(self.span.first);
                if position < self.span.bytes {
                    let address = self.span.skip() + gaps.locate(position).0;
                    bits |= u32::from(load(payloads, address)) << (8 * byte);
                    found += 1;
                }
            }
            // Half of a packed pixel waits in the pixel's place for the other.
            if PACKED && found == 1 && self.span.has_neighbour(start < self.span.first) {
                (bits, found) = (bits | place.to_bits(), len);
            }
            if found == len {
                let shift = index * Self::BITS % 8;
                *place = (self.finish)((self.look_up)(
                    index as usize,
                    self.decode(index, bits >> shift),
                ));
            } else {
                *place = O::from_bits(bits);
            }
        }
    }

    #[inline(always)]
    fn gaps(&self) -> Gaps {
        Gaps::new(self.span.fragment.into(), self.span.gap.into())
    }

    /// The index in the image of an element's first pixel.
    #[inline(always)]
    fn first_pixel(&self, element: u32) -> u32 {
        (self.span.first / Self::WINDOW + element) * Self::PIXELS
    }

    /// Where an element's window starts among the payloads' bytes. It wraps if that is before them.
    #[inline(always)]
    fn position(&self, element: u32) -> u32 {
        (element * Self::WINDOW).wrapping_sub(self.span.first % Self::WINDOW)
    }

    /// Whether the payloads have all of an element's window.
    #[inline(always)]
    fn is_whole(&self, element: u32) -> bool {
        self.position(element).saturating_add(Self::WINDOW) <= self.span.bytes
    }

    /// The aligned units that hold the first and the last of `len` bytes.
    #[inline(always)]
    fn load_around(&self, address: u32, len: u32) -> (Pixels, Pixels) {
        let start = self.span.skip() + address;
        (load(self.packets, start / ELEMENT), load(self.packets, (start + len - 1) / ELEMENT))
    }

    /// The bytes from `address` on, out of what [`load_around`](Self::load_around) gave.
    #[inline(always)]
    fn shifted(&self, address: u32, (low, high): (Pixels, Pixels)) -> u128 {
        let shift = 8 * ((self.span.skip() + address) % ELEMENT);
        low.bits() >> shift | high.bits() << 1 << (127 - shift)
    }

    /// The pixel with this index, whose bits start at the lowest of `bits`.
    #[inline(always)]
    fn decode(&self, index: u32, bits: u32) -> I {
        I::from_bits(match PACKED {
            false => bits,
            true if index.is_multiple_of(2) && self.span.has_high_bits_first() => {
                (bits & 0xff) << 4 | bits >> 8 & 0xf
            }
            true => bits & 0xfff,
        })
    }

    /// The element that a window makes.
    #[inline(always)]
    fn mapped(&self, element: u32, window: u128) -> Pixels {
        let first = self.first_pixel(element);
        if Self::PIXELS == 4 {
            let (a, b) = (self.looked_up(first, window, 0), self.looked_up(first, window, 1));
            let (c, d) = (self.looked_up(first, window, 2), self.looked_up(first, window, 3));
            let finish = &self.finish;
            return Pixels([
                finish(a).to_bits(),
                finish(b).to_bits(),
                finish(c).to_bits(),
                finish(d).to_bits(),
            ]);
        }
        Pixels([
            self.word(first, window, 0),
            self.word(first, window, 1),
            self.word(first, window, 2),
            self.word(first, window, 3),
        ])
    }

    #[inline(always)]
    fn word(&self, first: u32, window: u128, word: u32) -> u32 {
        let (pixels, mut bits) = (Self::PIXELS / 4, 0);
        for in_word in 0..pixels {
            let pixel = (self.finish)(self.looked_up(first, window, word * pixels + in_word));
            bits |= pixel.to_bits() << (in_word * 32 / pixels);
        }
        bits
    }

    /// The first step for pixel `i` of a window.
    #[inline(always)]
    fn looked_up(&self, first: u32, window: u128, i: u32) -> T {
        let pixel = self.decode(i, window.unbounded_shr(i * Self::BITS) as u32);
        (self.look_up)((first + i) as usize, pixel)
    }
}
