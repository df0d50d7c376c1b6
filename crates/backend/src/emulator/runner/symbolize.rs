//! Turns the code addresses in the runner's crash report into file names and line numbers.

use std::collections::BTreeMap;

use addr2line::{Context, gimli};
use object::{Object, ObjectSection};

use crate::emulator::compiler::INTERNAL_FOLDER;

/// Replaces each `\x01MODULE OFFSET...\x01` in `report` with `, at FILE:LINE`, or with nothing if
/// no line is found. `modules` holds the code of each module by its number.
pub(super) fn resolve(report: &str, modules: &BTreeMap<u64, Vec<u8>>) -> String {
    let locate = |numbers: &str| {
        let mut numbers = numbers.split(' ').flat_map(|n| u64::from_str_radix(n, 16));
        let lines = user_lines(modules.get(&numbers.next()?)?, numbers)?;
        Some(match &lines[..] {
            [] => return None,
            [only] => format!(", at {only}"),
            [innermost, .., outermost] => format!(", at {innermost} (called from {outermost})"),
        })
    };
    let pieces = report.split('\x01').enumerate();
    let resolved = pieces.map(|(i, piece)| match i % 2 {
        0 => piece.into(),
        _ => locate(piece).unwrap_or_default(),
    });
    resolved.collect()
}

/// Returns the source lines of the calls at `offsets`, including inlined calls. Lines in nestra's
/// own files are left out.
fn user_lines(code: &[u8], offsets: impl Iterator<Item = u64>) -> Option<Vec<String>> {
    let object = object::File::parse(code).ok()?;
    let sections = gimli::Dwarf::load(|id| {
        let section = object.section_by_name(id.name());
        let bytes = section.map_or(Ok(&[][..]), |section| section.data());
        bytes.map(|bytes| gimli::EndianSlice::new(bytes, gimli::NativeEndian::default()))
    });
    let context = Context::from_dwarf(sections.ok()?).ok()?;
    let mut lines = Vec::new();
    for offset in offsets {
        let Some(unit) = context.find_dwarf_and_unit(offset).skip_all_loads() else {
            continue;
        };
        // addr2line puts the compilation folder in front of relative names. It is stripped again,
        // so that the names appear as the user gave them.
        let folder = unit.comp_dir.unwrap_or_default().to_string_lossy();
        let folder = format!("{}/", folder.trim_end_matches('/'));
        let mut frames = context.find_frames(offset).skip_all_loads().ok()?;
        while let Some(frame) = frames.next().ok()? {
            if let Some(location) = frame.location
                && let (Some(file), Some(line)) = (location.file, location.line)
                && !file.starts_with(INTERNAL_FOLDER)
            {
                let file = file.strip_prefix(&folder).unwrap_or(file);
                lines.push(format!("{file}:{line}"));
            }
        }
    }
    lines.dedup();
    Some(lines)
}
