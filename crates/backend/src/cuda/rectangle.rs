//! Sends the stripes of a parcel as one 2-D copy, since each copy costs the bus about 3 µs.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::declare::mirror;
use super::driver::{MEMORY_DEVICE, MEMORY_HOST};
use crate::Span;

/// The largest pitch that the driver takes.
const MAX_PITCH: u64 = i32::MAX as u64;

/// One end of a [`Rectangle`].
#[repr(C)]
struct End {
    corner: [usize; 2],
    memory_type: c_int,
    host: *mut c_void,
    device: u64,
    array: *mut c_void,
    pitch: usize,
}

/// A `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct Rectangle {
    from: End,
    to: End,
    width: usize,
    height: usize,
}

mirror!(Rectangle, "CUDA_MEMCPY2D" {
    from.corner: "srcXInBytes", from.memory_type: "srcMemoryType", from.host: "srcHost",
    from.device: "srcDevice", from.array: "srcArray", from.pitch: "srcPitch",
    to.corner: "dstXInBytes", to.memory_type: "dstMemoryType", to.host: "dstHost",
    to.device: "dstDevice", to.array: "dstArray", to.pitch: "dstPitch",
    width: "WidthInBytes", height: "Height"
});

impl Rectangle {
    /// How many of `spans`, from the first, make one: they are equally long, back to back in the
    /// lane, and evenly spaced on the device.
    pub(super) fn height_of(spans: &[Span]) -> usize {
        let [first, second, _, ..] = spans else {
            return spans.len().min(1);
        };
        let (width, pitch) = (
            first.staging.len(),
            second.address.wrapping_sub(first.address),
        );
        let follows = |pair: &&[Span]| {
            pair[1].staging == (pair[0].staging.end..pair[0].staging.end + width)
                && pair[1].address.wrapping_sub(pair[0].address) == pitch
        };
        match width > 0 && (width as u64..=MAX_PITCH).contains(&pitch) {
            true => 1 + spans.windows(2).take_while(follows).count(),
            false => 1,
        }
    }

    /// The copy to the device of two or more `spans` that make one, and start at `host`.
    pub(super) fn up(host: *mut c_void, spans: &[Span]) -> Self {
        let end = |memory_type, host, device, pitch| End {
            corner: [0; 2],
            memory_type,
            host,
            device,
            array: null_mut(),
            pitch,
        };
        let (width, address) = (spans[0].staging.len(), spans[0].address);
        let pitch = (spans[1].address - address) as usize;
        Self {
            from: end(MEMORY_HOST, host, 0, width),
            to: end(MEMORY_DEVICE, null_mut(), address, pitch),
            width,
            height: spans.len(),
        }
    }

    /// The same copy the other way.
    pub(super) fn reversed(mut self) -> Self {
        std::mem::swap(&mut self.from, &mut self.to);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_spans_that_are_alike_and_evenly_spaced_are_joined() {
        let height = |spans: &[(u64, usize, usize)]| {
            let span = |&(address, start, end)| Span {
                address,
                staging: start..end,
            };
            Rectangle::height_of(&spans.iter().map(span).collect::<Vec<_>>())
        };
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (100, 16, 24)]), 3);
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (101, 16, 24)]), 2);
        assert_eq!(height(&[(0, 0, 8), (50, 8, 16), (100, 16, 20)]), 2);
        assert_eq!(height(&[(0, 0, 8), (50, 9, 17), (100, 17, 25)]), 1);
        assert_eq!(height(&[(100, 0, 8), (50, 8, 16), (0, 16, 24)]), 1);
        assert_eq!(height(&[(0, 0, 8), (1 << 31, 8, 16), (1 << 32, 16, 24)]), 1);
    }
}
