//! Each backend call fails in turn. That must give an error, and leave every value either right or
//! marked as poisoned, with nothing leaked.

mod kernels;
mod transfers;

use nestra::{ErrorKind, Nested, OnDevice, Result};

use super::sweep::{Scenario, sweep};

type Rows = Vec<Vec<u32>>;

/// After a failed change, the value is the old one or the new one, or else says that it is neither.
#[track_caller]
fn assert_whole_or_poisoned<T: Nested + PartialEq>(value: &OnDevice<T>, either: [&T; 2]) {
    match value.download() {
        Ok(found) => assert!(either.contains(&&found), "the value is damaged"),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Poisoned, "{error}"),
    }
}

#[track_caller]
fn update<T: Nested + PartialEq>(
    t: &Scenario,
    value: &mut OnDevice<T>,
    old: &T,
    new: &T,
) -> Result<()> {
    if t.check_with_drops(value.update(new))?.is_none() {
        assert_whole_or_poisoned(value, [old, new]);
        value.update(new).unwrap();
    }
    Ok(())
}

/// Downloads in both ways. The first `download_into` may leave `host` half overwritten.
#[track_caller]
fn expect<T: Nested + PartialEq>(
    t: &Scenario,
    value: &OnDevice<T>,
    mut host: T,
    right: &T,
) -> Result<()> {
    t.step(|| value.download_into(&mut host))?;
    assert!(host == *right && t.step(|| value.download())? == *right);
    Ok(())
}
