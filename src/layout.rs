//! The layouts `soa`, `pitched` and `interleaved` as types.
//!
//! A field takes a layout through its attribute. These wrappers give one to a root, name such a
//! field's type as a [part](crate::OnDevice::part), and give its memory to other libraries.
//!
//! ```
//! use nestra::layout::Pitched;
//!
//! let mut rows = vec![vec![1f32; 100]; 20];
//! let uploaded = nestra::Device::auto()?.upload(Pitched::of(&rows))?;
//! assert_eq!(uploaded.matrix()?.pitch(), 512);
//! uploaded.download_into(Pitched::of_mut(&mut rows))?;
//! # Ok::<(), nestra::Error>(())
//! ```

pub use crate::on_device::Matrix;
pub use crate::shape::layouts::{Interleaved, Pitched, Soa, Struct};
