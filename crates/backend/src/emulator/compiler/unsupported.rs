//! Names the CUDA features that the emulator lacks, when a source fails to compile because it uses
//! one.

/// Each unsupported feature, with the beginnings of the identifiers and compiler messages that
/// reveal its use.
#[rustfmt::skip]
const FEATURES: &[(&str, &[&str])] = &[
    ("inline PTX", &[
        "'asm'", "in asm", "no such instruction", "invalid character", "junk at end of line",
        "bad register name", "__cvta_",
    ]),
    ("textures and surfaces", &[
        "tex1D", "tex2D", "tex3D", "texCubemap", "surf1D", "surf2D", "surf3D", "cudaTexture",
        "cudaSurface",
    ]),
    ("tensor cores", &["mma.h", "nvcuda", "wmma"]),
    ("cooperative groups", &["cooperative_groups"]),
    ("floats of 16 bits and fewer", &[
        "cuda_fp", "cuda_bf16", "__half", "'half'", "'half2'", "__float2half", "__nv_bfloat",
    ]),
    ("clusters and asynchronous copies", &[
        "__cluster", "cuda_pipeline", "__pipeline_", "cuda_awbarrier",
    ]),
    ("CUDA's libraries", &["cub/", "thrust/", "cuda/", "curand"]),
    ("CUDA's own heap (`nestra::malloc` works on both backends)", &[
        "'malloc'", "'free'", "operator new(",
    ]),
    ("launches from kernels and the device runtime", &[
        "cudaDevice", "cudaStream", "cudaGetLastError", "cudaError_t", "cudaMalloc",
        "expected primary-expression before '<' token",
    ]),
    ("managed memory", &["__managed__"]),
    ("tests of a pointer's address space", &["__isGlobal", "__isShared", "__isLocal", "__isConst"]),
    ("warp operations without a mask (use the `_sync` forms)", &[
        "'__shfl'", "'__shfl_up'", "'__shfl_down'", "'__shfl_xor'", "'__ballot'", "'__any'",
        "'__all'",
    ]),
    ("arithmetic with directed rounding", &[
        "__fadd_r", "__fsub_r", "__fmul_r", "__fdiv_r", "__fmaf_r", "__frcp_r", "__fsqrt_r",
        "__dadd_r", "__dsub_r", "__dmul_r", "__ddiv_r", "__fma_r", "__drcp_r", "__dsqrt_r",
        "__double2float_r", "__int2float_r", "__uint2float_r", "__ll2float_r", "__ull2float_r",
    ]),
    ("Bessel and inverse error functions", &[
        "'j0f", "'j1f", "'jnf", "'y0f", "'y1f", "'ynf", "cyl_bessel", "erfinv", "erfcinv", "erfcx",
        "normcdfinv",
    ]),
    ("the SIMD intrinsics", &["__vabs", "__vadd", "__vavg", "__vcmp", "__vmax", "__vmin", "__vsub"]),
];

/// Returns the `log` of a failed compilation. If its errors point to unsupported features, a
/// sentence that names those features comes first.
pub(super) fn explain(log: &str) -> String {
    // Only the error messages are searched, without quoted source lines, file names or the
    // compiler's suggestions.
    let errors = log.lines().filter_map(|line| {
        if line.starts_with("<inline asm>") {
            return Some("in asm");
        }
        let (_, message) = line
            .split_once("rror: ")
            .filter(|_| !line.starts_with(' '))?;
        message.split("; did you mean").next()
    });
    let mentions = |pattern: &str| {
        errors.clone().any(|message| {
            let mut starts = message.match_indices(pattern).map(|(at, _)| &message[..at]);
            starts.any(|before| before.is_empty() || before.ends_with([' ', '\'']))
        })
    };
    let lacking: Vec<_> = (FEATURES.iter())
        .filter(|(_, patterns)| patterns.iter().copied().any(mentions))
        .map(|(feature, _)| *feature)
        .collect();
    if lacking.is_empty() {
        return log.into();
    }
    format!(
        "the emulator lacks {}. Run this on a GPU, or give the emulator other code under `#ifdef \
         NESTRA_EMULATOR`\n{log}",
        lacking.join(", and ")
    )
}
