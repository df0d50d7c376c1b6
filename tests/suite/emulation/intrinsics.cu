// Bit intrinsics, conversions, math and vector types. Each thread writes a row of results.
using Ints = nestra::Vec<int>;

template <class... T> __device__ void write_row(Ints* out, T... values) {
    size_t at = threadIdx.x * sizeof...(T);
    (((*out)[at++] = int(values)), ...);
}

__global__ void bits(const Ints* in, Ints* out) {
    unsigned a = (*in)[threadIdx.x], b = (*in)[threadIdx.x + 1];
    unsigned long long both = (unsigned long long)b << 32 | a;
    write_row(out, __popc(a), __popcll(both), __ffs(a), __ffsll(both), __clz(a), __clzll(both),
              __brev(a), __brevll(both), __funnelshift_l(a, b, b % 64),
              __funnelshift_r(a, b, b % 64), __funnelshift_lc(a, b, b % 64),
              __funnelshift_rc(a, b, b % 64), __byte_perm(a, b, 0x4712), __fns(a, 4, 3),
              __fns(a, 20, -2));
}

__global__ void integers(const Ints* in, Ints* out) {
    int a = (*in)[threadIdx.x], b = (*in)[threadIdx.x + 1];
    long long wide = a * (1ll << 32);
    write_row(out, __mulhi(a, b), __umulhi(a, b), __mul64hi(wide, b), __umul64hi(wide, unsigned(b)),
              __mul24(a, b), __umul24(a, b), __hadd(a, b), __rhadd(a, b), __uhadd(a, b),
              __sad(a, b, 7), __usad(a, b, 7), __dp4a(a, b, 7), min(a, unsigned(b)));
}

__global__ void conversions(const Ints* in, Ints* out) {
    float x = __int_as_float((*in)[threadIdx.x]);
    double wide = x;
    write_row(out, __float2int_rn(x), __float2int_rz(x), __float2int_ru(x), __float2int_rd(x),
              __float2uint_rn(x), __float2ll_rd(x) >> 32, __double2int_rn(wide),
              __double2ull_ru(wide) >> 32, __float_as_int(__saturatef(x) + 0.f));
}

/// The results are in units of 1/4096.
__global__ void functions(const Ints* in, Ints* out) {
    float x = (*in)[threadIdx.x] / 4096.f, sine, cosine;
    __sincosf(x, &sine, &cosine);
    double results[] = {sine,
                        cosine,
                        __expf(x),
                        __log10f(x),
                        __powf(x, 1.5f),
                        rsqrtf(x),
                        rcbrt(double(x)),
                        sinpif(x),
                        cospi(double(x)),
                        norm3df(x, 1, 2),
                        tanhf(x),
                        __fmaf_rn(x, x, 1),
                        __frcp_rn(x)};
    for (int i = 0; i < 13; i++)
        (*out)[threadIdx.x * 13 + i] = lrint(results[i] * 4096);
}

static_assert(alignof(float4) == 16 && alignof(float3) == 4 && alignof(float2) == 8);
static_assert(alignof(uchar4) == 4 && alignof(double2) == 16 && sizeof(short3) == 6);

__global__ void vectors(const Ints* in, Ints* out) {
    __shared__ int4 staged[64];
    const int* own = &(*in)[4 * threadIdx.x];
    staged[threadIdx.x] = make_int4(own[0], own[1], own[2], own[3]);
    __syncthreads();
    int2 pair = reinterpret_cast<int2*>(staged)[127 - 2 * threadIdx.x];
    uchar4 bytes = reinterpret_cast<const uchar4*>(own)[1];
    float3 point = make_float3(bytes.x, bytes.y, 0.5f);
    write_row(out, pair.x, pair.y, (point.x + point.y * 256) / point.z);
}
