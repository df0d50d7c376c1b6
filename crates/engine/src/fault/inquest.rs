//! Works out which launch a fault was in, and the path to its container.
//!
//! A thread knows its kernel, and can tell whether another fault was in its own launch. So the
//! suspects are the launches of that kernel which had the value that the container is in.

use std::sync::Arc;

use super::books::{Books, Launched};
use super::record::Record;
use super::site::Site;
use crate::{Buffer, Engine};
use nestra_backend::error::{self, Error, ErrorKind};

/// A longer list of kernels loses its start.
const MAX_NAMES: usize = 12;

/// The recorded fault, if there is one. It poisons what the failed launches could write.
///
/// The values that it looks at are put in `held`, since dropping one may wait for the device.
pub(super) fn hold(
    engine: &Engine,
    record: &Record,
    books: &Books,
    known_path: Option<&str>,
    held: &mut Vec<Arc<Buffer>>,
) -> Option<Error> {
    let fault = record.fault()?;
    let launches = books.all();
    let mut suspects = launches.clone();
    suspects.retain(|launched| launched.kernel.numbers().contains(&fault.kernel));

    let values = suspects.iter().flat_map(|launched| &launched.values);
    held.extend(values.filter_map(|(value, _)| value.upgrade()));
    held.sort_by_key(Arc::as_ptr);
    held.dedup_by_key(|value| Arc::as_ptr(value));
    let found = fault.deed.site().and_then(|site| locate(site, held));
    if let Some((value, _)) = &found {
        suspects.retain(|launched| launched.has(value));
    }

    let kernel = match &names(&suspects)[..] {
        [] => "a kernel".into(),
        names => format!("kernel {}", names.join(" or ")),
    };
    let path = found.as_ref().map(|(_, path)| path.as_str()).or(known_path);
    let message = (fault.deed).describe(&kernel, path, &fault.place, engine.heap());
    let mut poison = |launched: &Launched, cause: &str| {
        let written = launched.values.iter().filter(|(_, writes)| *writes);
        for value in written.filter_map(|(value, _)| value.upgrade()) {
            value.health().poison(cause.into());
            held.push(value);
        }
    };
    for launched in launches {
        if (launched.kernel.numbers().iter()).any(|number| record.is_flagged(*number)) {
            let name = &launched.kernel.name;
            poison(launched, &format!("kernel `{name}` failed after {message}"));
        }
    }
    (suspects.iter()).for_each(|launched| poison(launched, &message));
    Some(error::new(fault.deed.kind(), message))
}

/// The value that has the container, and the path to it there.
fn locate(site: &Site, values: &[Arc<Buffer>]) -> Option<(Arc<Buffer>, String)> {
    let by_address = site.address.map(|_| Site {
        data: None,
        ..*site
    });
    let by_data = site.data.map(|_| Site {
        address: None,
        ..*site
    });
    by_address.iter().chain(&by_data).find_map(|site| {
        (values.iter()).find_map(|value| Some((value.clone(), value.locate(site)?)))
    })
}

/// Adds to the loss of a GPU the kernels that it may be due to. The emulator has named the one.
pub(super) fn explain_loss(engine: &Engine, books: &Books, error: Error) -> Error {
    if error.kind() != ErrorKind::DeviceLost || engine.backend().info().ordinal.is_none() {
        return error;
    }
    let (names, text) = (names(&books.all()), error.to_string());
    const OPENING: &str = "\nLaunched since the last good wait: kernel ";
    if names.is_empty() || text.contains(OPENING) {
        return error;
    }
    let (cause, advice) = text.split_at(text.find('\n').unwrap_or(text.len()));
    let names = names.join(", ");
    error::new(error.kind(), format!("{cause}{OPENING}{names}.{advice}"))
}

fn names(launches: &[&Launched]) -> Vec<String> {
    let mut names = Vec::new();
    for launched in launches.iter().rev() {
        let name = format!("`{}`", launched.kernel.name);
        if names.contains(&name) {
            continue;
        } else if names.len() == MAX_NAMES {
            names.push("…".into());
            break;
        }
        names.push(name);
    }
    names.reverse();
    names
}
