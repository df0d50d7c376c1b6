//! Values that several pointers reach.
