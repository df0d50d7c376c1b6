//! Connects compiled code to its device's heap, and uploads to the blocks that they own.

mod trace;

use std::sync::Arc;

use nestra_backend::LaunchConfig;
use nestra_backend::compile::{Binary, Unit};
use nestra_engine::Engine;
use nestra_engine::fault::{LINK_SYMBOL, Link};
use nestra_engine::heap::{Janitor, Uses};

pub(crate) use self::trace::{describe, trace};
use crate::{Result, codegen};

/// Adds the heap to `link`, if `binary` uses it. The first such call starts the heap.
pub(crate) fn link(engine: &Arc<Engine>, link: Link, binary: &Binary) -> Result<Link> {
    let add = |uses| engine.heap().link(link, uses, |own| janitor(engine, own));
    Uses::of(binary)?.map_or(Ok(link), add)
}

fn janitor(engine: &Arc<Engine>, link: Link) -> Result<Janitor> {
    let unit = Unit {
        name: "the heap's own kernel".into(),
        text: include_str!("tidy.cu").into(),
        headers: codegen::headers(),
        kernels: vec!["nestra_tidy".into()],
        symbols: vec![LINK_SYMBOL.into()],
        ..Unit::default()
    };
    let backend = engine.backend();
    let module = backend.load(&unit, &backend.compile(&unit)?)?;
    link.write(engine, &*module, 0)?;
    Ok(Box::new(move |blocks, count| {
        let geometry = LaunchConfig {
            grid: [count.div_ceil(256).clamp(40, 4096) as u32, 1, 1],
            block: [256, 1, 1],
            shared_bytes: 0,
        };
        let arguments = [&blocks.to_le_bytes()[..], &count.to_le_bytes()];
        // SAFETY: these are the kernel's two parameters, and it touches only the heap.
        unsafe { module.launch(None, 0, &geometry, &arguments) }
    }))
}
