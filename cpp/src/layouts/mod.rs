//! Rows of plain values in the pitched, interleaved or CSR layout: `nestra::upload_pitched`,
//! `nestra::upload_interleaved` and `nestra::upload_flat`.
//!
//! [`rows`] fetches the host's rows, [`buffers`] notices swapped ones, [`lengths`] sums their
//! lengths, and [`transfer`] hands them to the drivers in [`nestra_engine::layouts`]. [`handle`]
//! puts those together. Kernels cannot change the shape of a layout, so a download follows no
//! device pointer: it plans the host's rows again, and copies the other way. [`copies`] clones,
//! saves and restores the rows. This folder may use `image`, `value`, `walks`, `manifest`,
//! `device`, `given`, `upload`, and `guarded` of `exports`.

mod buffers;
mod copies;
mod exports;
mod handle;
mod lengths;
mod rows;
mod table;
mod transfer;

pub use copies::RowsSaver;
pub use handle::RowsUpload;
