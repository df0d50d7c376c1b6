//! The C++ front end: the library beneath `<nestra/nestra.hpp>`.
//!
//! The header turns each type and its `describe` into a table of callbacks, an `abi::Shape`. The
//! library trusts a description as C trusts a pointer: the memory that it names is there, and
//! nobody else changes it during a call. What comes from the device is not trusted.
//!
//! Each module may use only those in the rows above it.
//!
//! | modules | job |
//! |---|---|
//! | `abi`, `shape`, `address_space`, `coverage`, `host_buffer`, `placements` | The header's tables, and host memory |
//! | `image`, `paging` | Copies and files of a value whose arrays are known, and a host mirror that fetches on demand |
//! | `value` | Reads host values through their descriptions |
//! | `walks`, `manifest` | Checks, searches and compares values, and remembers their arrays |
//! | `destination` | Where an upload goes |
//! | `tree`, `segments` | The two ways to lay a value out: without overlapping arrays, and with them |
//! | `device` | Opens a device, waits for it, and takes each fault to its caller |
//! | `given` | Keeps the program's device pointers from dangling when an update moves their value |
//! | `upload` | What a `nestra::OnDevice` holds |
//! | `exports`, `copies`, `layouts`, `heap`, `signals` | The functions that the header calls |

#![deny(unsafe_code)]

mod abi;
mod address_space;
mod copies;
mod coverage;
mod destination;
mod device;
mod exports;
mod given;
mod heap;
mod host_buffer;
mod image;
mod layouts;
mod manifest;
mod paging;
mod placements;
mod segments;
mod shape;
mod signals;
mod tree;
mod upload;
mod value;
mod walks;
