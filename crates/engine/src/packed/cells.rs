//! Small values that lie a fixed distance apart on the device and side by side in a file, as the elements
//! of an interleaved row do.

/// The most bytes of cells that are moved at once.
pub(super) const CELL_BYTES: usize = 256;

/// `count` values of `size` bytes, which start `step` bytes apart and do not overlap.
#[derive(Clone, Copy)]
pub(super) struct Cells {
    step: usize,
    size: usize,
    pub count: usize,
}

impl Cells {
    /// As many of `count` such cells as are moved at once. It is `None` if they are large.
    #[inline(always)]
    pub fn new(step: usize, size: usize, count: usize) -> Option<Self> {
        ((1..=step.min(CELL_BYTES / 4)).contains(&size)).then(|| Self {
            step,
            size,
            count: count.min(CELL_BYTES >> size.next_power_of_two().ilog2()),
        })
    }

    /// The bytes from the start of the first cell to the end of the last.
    #[inline(always)]
    pub fn span(self) -> usize {
        (self.count - 1) * self.step + self.size
    }

    /// Those that end within `bytes` of the start of the first.
    #[inline(always)]
    pub fn within(mut self, bytes: usize) -> Self {
        if bytes < self.span() {
            self.count = (bytes + self.step - self.size) / self.step;
        }
        self
    }

    /// Their size in a file.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.count * self.size
    }

    /// Copies the cells from `device` bytes to the start of `packed`.
    #[inline(always)]
    pub fn gather(self, device: &[u8], packed: &mut [u8]) {
        self.copy((device, self.step), (packed, self.size));
    }

    /// Copies the cells from the start of `packed` to `device` bytes.
    #[inline(always)]
    pub fn scatter(self, packed: &[u8], device: &mut [u8]) {
        self.copy((packed, self.size), (device, self.step));
    }

    #[inline(always)]
    fn copy(self, (from, from_step): (&[u8], usize), (to, to_step): (&mut [u8], usize)) {
        macro_rules! copy {
            ($size:expr) => {
                for cell in 0..self.count {
                    to[cell * to_step..][..$size]
                        .copy_from_slice(&from[cell * from_step..][..$size]);
                }
            };
        }
        // A copy of a constant size is one instruction, and not a call.
        match self.size {
            1 => copy!(1),
            2 => copy!(2),
            4 => copy!(4),
            8 => copy!(8),
            size => copy!(size),
        }
    }
}
