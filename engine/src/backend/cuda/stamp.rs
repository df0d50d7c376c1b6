//! Tells each kernel of a cubin its number, so that a fault can name it.
//!
//! The kernels of a module share all its variables, and a hidden parameter cannot be added to them.
//! But the compiler gives each its own copy of `this_kernel` in `include/nestra/detail/fault.cuh`,
//! whose one constant is replaced here. Where that cannot be done, as in PTX, the constant stays,
//! and all the module's kernels are suspects.

use std::ffi::CString;

use object::{Object, ObjectSection, ObjectSymbol};

use crate::fault::UNSTAMPED;

const FUNCTION: &str = "$_ZN6nestra6detail11this_kernelEv";

/// An instruction is four words, and its second is the constant.
const INSTRUCTION_BYTES: usize = 16;
const CONSTANT: std::ops::Range<usize> = 4..8;

/// A copy of `code` in which the kernel with the name `kernels[i]` has the number `i + 1`.
pub(super) fn stamped(code: &[u8], kernels: &[CString]) -> Vec<u8> {
    let mut stamped = code.to_vec();
    let Ok(file) = object::File::parse(code) else {
        return stamped;
    };
    let stamp = |symbol: object::Symbol| {
        let kernel = symbol
            .name()
            .ok()?
            .strip_prefix('$')?
            .strip_suffix(FUNCTION)?;
        let is_it = |index: &usize| kernels[*index].as_bytes() == kernel.as_bytes();
        let index = only((0..kernels.len()).filter(is_it))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let start = (section.file_range()?.0 + symbol.address()) as usize;
        let function = code.get(start..)?.get(..symbol.size() as usize)?;
        let instructions = function.chunks_exact(INSTRUCTION_BYTES).enumerate();
        let (at, _) = only(instructions.filter(|it| it.1[CONSTANT] == UNSTAMPED.to_le_bytes()))?;
        Some((start + at * INSTRUCTION_BYTES, index as u32 + 1))
    };
    for (instruction, number) in file.symbols().filter_map(stamp) {
        stamped[instruction..][CONSTANT].copy_from_slice(&number.to_le_bytes());
    }
    stamped
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}
