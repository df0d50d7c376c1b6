//! Reads the strings that a survey meets, mostly without keeping them on the host.

use std::ops::Range;

use super::{REMEMBERED_BYTES, TEXT_BYTES, Walk, invalid};
use crate::value::{Field, HostBytes, Outcome};

impl Walk<'_> {
    /// The size of the string at the start of `rest`, with its NUL.
    pub(super) fn string_bytes(&mut self, field: &Field<'_>, rest: Range<usize>) -> Outcome<usize> {
        if let Some(&bytes) = self.strings.get(&rest.start) {
            return Ok(bytes);
        }
        let mut at = rest.start;
        while at < rest.end {
            let end = rest.end.min((at + 1).next_multiple_of(256));
            let nul = self.text(at..end, |bytes| bytes.iter().position(|it| *it == 0));
            self.charge(field.owner, nul.unwrap_or(end - at))?;
            if let Some(bytes) = nul.map(|it| at + it + 1 - rest.start) {
                self.strings
                    .extend((bytes >= REMEMBERED_BYTES).then_some((rest.start, bytes)));
                return Ok(bytes);
            }
            at = end;
        }
        Err(invalid(field, "its string has no end inside the upload"))
    }

    /// Shows `see` some characters, whose `offsets` do not cross a multiple of 256. They stay on
    /// the host only if the strings are so scattered that each would take a copy of its own.
    pub(super) fn text<R>(&mut self, offsets: Range<usize>, see: impl FnOnce(&[u8]) -> R) -> R {
        let (start, (known, bytes)) = (offsets.start / TEXT_BYTES * TEXT_BYTES, &mut self.text);
        if *known != start && self.text_reads == 0 && self.mirror.fetch(offsets.clone()) {
            let mut copy = [0; 256];
            // SAFETY: the bytes have just been fetched.
            unsafe { HostBytes::new(self.mirror.at(offsets.start), offsets.len()) }
                .copy_to(&mut copy[..offsets.len()]);
            return see(&copy[..offsets.len()]);
        } else if *known != start {
            bytes.resize(TEXT_BYTES, 0);
            self.mirror.map.fetch(start, bytes);
            (*known, self.text_reads) = (start, self.text_reads.saturating_sub(1));
        }
        see(&bytes[offsets.start - start..offsets.end - start])
    }
}
