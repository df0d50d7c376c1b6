//! Names the parts of CUDA that the emulator lacks, when a source fails to compile for want of one.

/// Each feature, with how the names and the compilers' complaints that point to it begin.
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

/// Puts a sentence in front of a failed compile's `log` if its errors point to such features.
pub(super) fn explain(log: &str) -> String {
    // Neither quoted source lines, nor file names, nor the compiler's guesses count.
    let complaints = log.lines().filter_map(|line| {
        if line.starts_with("<inline asm>") {
            return Some("in asm");
        }
        let (_, complaint) = line
            .split_once("rror: ")
            .filter(|_| !line.starts_with(' '))?;
        complaint.split("; did you mean").next()
    });
    let mentions = |sign: &str| {
        complaints.clone().any(|complaint| {
            let mut starts = complaint
                .match_indices(sign)
                .map(|(at, _)| &complaint[..at]);
            starts.any(|before| before.is_empty() || before.ends_with([' ', '\'']))
        })
    };
    let lacking: Vec<_> = (FEATURES.iter())
        .filter(|(_, signs)| signs.iter().copied().any(mentions))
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
