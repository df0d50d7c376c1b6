//! Finds quotes that a CSV file leaves open. The `csv` crate accepts them, and reads all the rows up
//! to the next quote as one field.

use anyhow::{Result, ensure};

/// Fails at the first quoted field that runs on over other fields, and does not end before a
/// separator or at the end of a line.
pub fn check(text: &str, separator: char) -> Result<()> {
    let ends = [separator, '\n'];
    let mut rest = text;
    while !rest.is_empty() {
        if let Some(inside) = rest.strip_prefix('"') {
            let is_closed = closing_quote(inside).is_some_and(|at| {
                let after = inside[at + 1..].trim_start_matches(' ');
                rest = after;
                after.is_empty() || after.starts_with(ends) || !inside[..at].contains(ends)
            });
            let line = || 1 + text[..text.len() - inside.len()].matches('\n').count();
            ensure!(is_closed, "in line {}: {UNCLOSED}", line());
        }
        rest = rest.split_once(ends).map_or("", |(_, next)| next);
    }
    Ok(())
}

pub const UNCLOSED: &str = "a quote is not closed; close it, or write a quote in a field as \"\"";

/// The place of the first quote that is not doubled.
fn closing_quote(text: &str) -> Option<usize> {
    let mut from = 0;
    loop {
        let at = from + text[from..].find('"')?;
        if !text[at + 1..].starts_with('"') {
            return Some(at);
        }
        from = at + 2;
    }
}
