//! The library for kernels, compared with the host's.

mod containers;
mod mistakes;
mod numbers;
mod rows;

use nestra::Source;

/// `text`, with the library's headers in front.
fn with_library(text: &str) -> Source {
    let headers = ["algorithm", "random", "vector_math"];
    let includes = headers.map(|name| format!("#include <nestra/{name}.cuh>\n"));
    Source::new(includes.concat() + text)
}
