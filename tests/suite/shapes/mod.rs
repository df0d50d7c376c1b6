//! Options, boxes, enums, shared values, cells, maps, attributes, layouts and vector types.

mod attributes;
mod boxes;
mod drops;
mod enums;
mod in_place;
mod layouts;
mod maps;
mod names;
mod other_crates;
mod random;
mod shared;
mod skipped;
mod standard;
mod vectors;
