//! The host side of the device heap.
