//! Finds the files that a source may include, so that an edit to one of them misses the cache.
//!
//! NVRTC lists no dependencies, so this module reads the `#include` directives itself. It errs
//! toward too many files: it ignores `#if`, and takes a name from every folder that has it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Returns the contents of every file that `text` may include from `folders`, directly or
/// indirectly. Returns `None` if a directive takes its file name from a macro, or a file cannot be
/// read.
pub fn reachable(text: &str, folders: &[PathBuf]) -> Option<BTreeMap<PathBuf, Vec<u8>>> {
    let mut files = BTreeMap::new();
    let mut unread = vec![(PathBuf::new(), text.to_owned())];
    while let Some((own_folder, text)) = unread.pop() {
        for name in names(&text)? {
            for folder in std::iter::once(&own_folder).chain(folders) {
                let named = folder.join(name);
                let Ok(path) = named.canonicalize() else {
                    continue;
                };
                if path.is_file() && !files.contains_key(&path) {
                    let contents = std::fs::read(&path).ok()?;
                    let own_folder = named.parent().unwrap_or(Path::new("")).to_owned();
                    unread.push((own_folder, String::from_utf8_lossy(&contents).into_owned()));
                    files.insert(path, contents);
                }
            }
        }
    }
    Some(files)
}

/// Returns the file names in the `#include` directives and `__has_include` tests of `text`, or
/// `None` if a directive takes its name from a macro.
fn names(text: &str) -> Option<Vec<&str>> {
    let mut names = Vec::new();
    for (at, word) in text.match_indices("include") {
        let before = text[..at].trim_end_matches([' ', '\t']);
        let directive = before.ends_with('#');
        if directive || before.ends_with("__has_") {
            let after = text[at + word.len()..].trim_start_matches("_next");
            let after = after.trim_start_matches([' ', '\t', '(']);
            match after.strip_prefix(['<', '"']) {
                Some(quoted) => names.extend(quoted.split(['>', '"', '\n']).next()),
                None if directive => return None,
                None => {}
            }
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_include_is_seen_and_a_macro_gives_up() {
        let text = "#include <a.h>\n # include\t\"b/c.h\"\n#if __has_include(<d.h>)\n// include e";
        assert_eq!(names(text), Some(vec!["a.h", "b/c.h", "d.h"]));
        assert_eq!(names("#include HEADER"), None);
    }
}
