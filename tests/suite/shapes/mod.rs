//! Options, boxes, enums, shared values, cells, maps, attributes and vector types.

mod attributes;
mod boxes;
mod drops;
mod enums;
mod maps;
mod names;
mod random;
mod shared;
mod vectors;
