//! The headers that every source can include, carried inside the library.

use nestra_engine::compile::Header;

macro_rules! headers {
    ($($name:literal),*) => {
        [$(Header {
            name: concat!("nestra/", $name),
            text: include_str!(concat!("../../include/nestra/", $name)),
        }),*]
    };
}

const HEADERS: &[Header] = &headers!(
    "containers.cuh",
    "grid.cuh",
    "detail/libc.cuh",
    "detail/prelude.cuh",
    "detail/signature.cuh"
);

/// Sources that nvcc also builds include these. What kernels need of them is always declared.
const EMPTY_HEADERS: [&str; 9] = [
    "assert.h",
    "cuda_runtime.h",
    "float.h",
    "limits.h",
    "math.h",
    "stddef.h",
    "stdint.h",
    "stdio.h",
    "string.h",
];

pub(super) fn all() -> Vec<Header> {
    let empty = EMPTY_HEADERS.map(|name| Header { name, text: "" });
    [HEADERS, &empty].concat()
}
