//! What nestra's device headers do with code that is written the natural way: it is right, or refused.

mod constness;
mod copies;
mod keys;
mod numbers;
