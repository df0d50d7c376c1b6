//! Promises of the public types that no signature shows, and that a private field could break.

use std::rc::Rc;

use nestra::*;

#[allow(dead_code, reason = "Rust 1.88 overlooks the uses below")]
fn for_any_thread<T: Send + Sync + Unpin + std::fmt::Debug>() {}

/// A handle holds no host value, so this is so even for a type that must stay on its thread.
const _: fn() = || {
    type Local = Rc<u8>;
    for_any_thread::<(Device, Stream, Source, Launch, Error, HeapStats, Footprint)>();
    for_any_thread::<(
        OnDevice<Local>,
        Part<Local>,
        PartMut<Local>,
        DevicePtr<Local>,
    )>();
    for_any_thread::<(Kernel<(&mut Local,)>, Function<(), Local>, Symbol<Local>)>();
    for_any_thread::<Entry<Symbol<Local>>>();
};
