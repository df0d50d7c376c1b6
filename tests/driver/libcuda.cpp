// A stand-in for NVIDIA's driver, with two GPUs whose memory is host memory.
//
// Copies happen at once. A launch runs nothing, but its stream counts as busy until something waits
// for it. A test steers the stand-in, and reads its counters, through `stand_in_variable`.

#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace {

using Status = int;
constexpr Status invalid_value = 1, out_of_memory = 2, invalid_context = 201, not_ready = 600,
                 not_supported = 801;

struct State {
    std::mutex mutex;
    std::map<std::string, long> variables{
        {"version", 13000},
        {"capability", 90},
        {"memory", 1L << 30},
        // If this is not negative, cuMemGetInfo reports it in place of the true figure.
        {"reported_free", -1},
        {"integrated", 0},
        {"pools", 1},
        {"host_register", 1},
        {"virtual_memory", 1},
        {"kernel_stack", 0},
        {"stack_limit", 1024},
        // The call with this number fails with `failure`. So do all later ones if that is `sticky`.
        {"fail_at", -1},
        {"failure", 0},
        {"sticky", 0},
        {"calls", 0},
        // Setting this does what cudaDeviceReset does.
        {"context_id", 1},
        // The allocations, mappings, streams, events and modules that have not been released.
        {"objects", 0},
        // The calls with a dead handle, or without a current context.
        {"misuses", 0},
        // The calls in which a real driver would have waited for a running kernel.
        {"waits_for_kernels", 0}};
    /// The size of each live object, by its kind and handle. The kinds are: (a)llocation, (e)vent,
    /// registered (h)ost memory, (m)odule, (p)hysical memory, (r)eserved addresses, (s)tream and
    /// (v)irtual mapping.
    std::map<std::pair<char, uintptr_t>, size_t> objects;
    std::set<uintptr_t> busy_streams;
    size_t used_bytes = 0;
    uintptr_t last_handle = 100;
};

State& state = *new State;
thread_local uintptr_t current_context = 0;

long& variable(const char* name) { return state.variables.at(name); }

Status misuse(const char* what, Status status = invalid_value) {
    std::fprintf(stderr, "stand-in driver: %s\n", what);
    variable("misuses")++;
    return status;
}

Status add(char kind, uintptr_t handle, size_t bytes = 0) {
    variable("objects")++;
    return state.objects.insert({{kind, handle}, bytes}).second ? 0 : misuse("made twice");
}

Status create(char kind, uintptr_t* handle) { return add(kind, *handle = ++state.last_handle); }

Status use(char kind, uintptr_t handle) {
    bool is_default_stream = kind == 's' && handle <= 2;
    return is_default_stream || state.objects.count({kind, handle}) ? 0 : misuse("a dead handle");
}

Status release(char kind, uintptr_t handle) {
    if (Status status = use(kind, handle))
        return status;
    state.used_bytes -= state.objects[{kind, handle}];
    state.objects.erase({kind, handle});
    variable("objects")--;
    return 0;
}

bool take_memory(size_t bytes) {
    if (bytes > variable("memory") - state.used_bytes)
        return false;
    state.used_bytes += bytes;
    return true;
}

void wait_for_kernels() {
    variable("waits_for_kernels") += !state.busy_streams.empty();
    state.busy_streams.clear();
}

Status free_allocation(uintptr_t address) {
    if (Status status = release('a', address))
        return status;
    std::free((void*)address);
    return 0;
}

/// Destroys all but the reserved addresses and their mappings, which belong to no context.
void reset() {
    for (auto [object, bytes] : std::map(state.objects))
        if (auto [kind, handle] = object; kind != 'r' && kind != 'v')
            kind == 'a' ? free_allocation(handle) : release(kind, handle);
    state.busy_streams.clear();
}

Status copy(void* to, const void* from, size_t bytes, uintptr_t stream) {
    std::memmove(to, from, bytes);
    return use('s', stream);
}

enum Rules {
    /// The call needs no context, and can be made to fail.
    global,
    /// The call needs a current context, and can be made to fail.
    in_context,
    /// The call releases something or only looks. It fails only once the context is lost.
    dependable
};

template <class Body> Status call(Rules rules, Body body) {
    std::lock_guard lock(state.mutex);
    if (rules == in_context && !current_context)
        return misuse("no current context", invalid_context);
    long number = rules == dependable ? variable("calls") - 1 : variable("calls")++;
    long first = variable("fail_at");
    bool is_lost = variable("sticky") && first >= 0 && number >= first;
    return is_lost || (rules != dependable && number == first) ? variable("failure") : body();
}

struct Endpoint {
    size_t x, y;
    int type;
    char *host, *device, *array;
    size_t pitch;

    char* row(size_t index) const { return (type == 1 ? host : device) + (y + index) * pitch + x; }
};

struct Copy2d {
    Endpoint from, to;
    size_t width, height;
};

} // namespace

#define FUNCTION(rules, name, parameters, ...)                                                     \
    extern "C" Status name parameters {                                                            \
        return call(rules, [&]() -> Status {                                                       \
            __VA_ARGS__;                                                                           \
            return 0;                                                                              \
        });                                                                                        \
    }

/// Returns a variable's value, and then sets it if `value` is not null.
extern "C" long stand_in_variable(const char* name, const long* value) {
    std::lock_guard lock(state.mutex);
    long old = variable(name);
    variable(name) = value ? *value : old;
    if (value && name == std::string("context_id"))
        reset();
    return old;
}

extern "C" Status cuGetErrorName(Status, const char** text) {
    *text = "CUDA_ERROR_STAND_IN";
    return 0;
}

extern "C" Status cuGetErrorString(Status, const char** text) {
    *text = "the stand-in failed";
    return 0;
}

extern "C" Status cuCtxGetCurrent(uintptr_t* context) {
    *context = current_context;
    return 0;
}

extern "C" Status cuCtxSetCurrent(uintptr_t context) {
    current_context = context;
    return 0;
}

extern "C" Status cuCtxGetId(uintptr_t, uint64_t* id) {
    *id = stand_in_variable("context_id", nullptr);
    return 0;
}

extern "C" Status cuThreadExchangeStreamCaptureMode(int* mode) {
    thread_local int current = 0;
    std::swap(current, *mode);
    return 0;
}

// clang-format off
FUNCTION(global, cuInit, (unsigned))
FUNCTION(global, cuDriverGetVersion, (int* version), *version = variable("version"))
FUNCTION(global, cuDeviceGetCount, (int* count), *count = 2)
FUNCTION(global, cuDeviceGet, (int* device, int ordinal), *device = ordinal)
FUNCTION(global, cuDeviceGetName, (char* name, int, int), std::strcpy(name, "Stand-in"))
FUNCTION(global, cuDeviceTotalMem_v2, (size_t* bytes, int), *bytes = variable("memory"))
FUNCTION(global, cuDeviceGetAttribute, (int* value, int name, int),
    const std::map<int, long> values{
        {18, variable("integrated")}, {75, variable("capability") / 10},
        {76, variable("capability") % 10}, {97, 96 << 10}, {99, variable("host_register")},
        {102, variable("virtual_memory")}, {115, variable("pools")}};
    *value = values.at(name))

FUNCTION(global, cuDevicePrimaryCtxRetain, (uintptr_t* context, int device), *context = 10 + device)
FUNCTION(in_context, cuCtxGetDevice, (int* device), *device = current_context - 10)
FUNCTION(in_context, cuCtxSynchronize, (), state.busy_streams.clear())
FUNCTION(in_context, cuCtxGetLimit, (size_t* bytes, int), *bytes = variable("stack_limit"))
FUNCTION(in_context, cuCtxSetLimit, (int, size_t bytes),
    wait_for_kernels();
    variable("stack_limit") = bytes)

FUNCTION(in_context, cuStreamCreate, (uintptr_t* stream, unsigned), return create('s', stream))
FUNCTION(dependable, cuStreamDestroy_v2, (uintptr_t stream),
    state.busy_streams.erase(stream);
    return release('s', stream))
FUNCTION(dependable, cuStreamSynchronize, (uintptr_t stream),
    state.busy_streams.erase(stream);
    return use('s', stream))
FUNCTION(dependable, cuStreamQuery, (uintptr_t stream),
    return state.busy_streams.count(stream) ? not_ready : use('s', stream))
FUNCTION(in_context, cuStreamWaitEvent, (uintptr_t stream, uintptr_t event, unsigned),
    return use('s', stream) | use('e', event))
FUNCTION(dependable, cuStreamIsCapturing, (uintptr_t stream, int* status),
    *status = 0;
    return use('s', stream))

FUNCTION(in_context, cuEventCreate, (uintptr_t* event, unsigned), return create('e', event))
FUNCTION(dependable, cuEventDestroy_v2, (uintptr_t event), return release('e', event))
FUNCTION(in_context, cuEventRecord, (uintptr_t event, uintptr_t stream),
    return use('s', stream) | use('e', event))
FUNCTION(dependable, cuEventSynchronize, (uintptr_t event), return use('e', event))
FUNCTION(dependable, cuEventQuery, (uintptr_t event), return use('e', event))
FUNCTION(in_context, cuEventElapsedTime, (float* time, uintptr_t, uintptr_t), *time = 0)

FUNCTION(in_context, cuMemGetInfo_v2, (size_t* free, size_t* total),
    *total = variable("memory");
    *free = variable("reported_free") < 0 ? *total - state.used_bytes : variable("reported_free"))
FUNCTION(in_context, cuMemAlloc_v2, (uintptr_t* address, size_t bytes),
    if (!take_memory(bytes)) return out_of_memory;
    *address = uintptr_t(std::aligned_alloc(512, (bytes + 511) / 512 * 512));
    return add('a', *address, bytes))
FUNCTION(dependable, cuMemFree_v2, (uintptr_t address),
    wait_for_kernels();
    return free_allocation(address))
FUNCTION(dependable, cuPointerGetAttributes, (unsigned, int*, uint64_t** id, uintptr_t address),
    **id = state.objects.count({'a', address}) ? address : 0)
FUNCTION(dependable, cuMemFreeAsync, (uintptr_t address, uintptr_t),
    return variable("pools") ? free_allocation(address) : misuse("no pools", not_supported))

FUNCTION(in_context, cuMemGetAllocationGranularity, (size_t* bytes, const void*, int), *bytes = 2 << 20)
FUNCTION(in_context, cuMemAddressReserve, (uintptr_t* address, size_t bytes, size_t align, uintptr_t, uint64_t),
    void* start = mmap(nullptr, bytes + align, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    *address = (uintptr_t(start) + align - 1) / align * align;
    return add('r', *address))
FUNCTION(dependable, cuMemAddressFree, (uintptr_t address, size_t bytes),
    munmap((void*)address, bytes);
    return release('r', address))
FUNCTION(in_context, cuMemCreate, (uintptr_t* memory, size_t bytes, const void*, uint64_t),
    return bytes > variable("memory") - state.used_bytes ? out_of_memory : create('p', memory))
FUNCTION(dependable, cuMemRelease, (uintptr_t memory), return release('p', memory))
FUNCTION(in_context, cuMemMap, (uintptr_t address, size_t bytes, size_t, uintptr_t memory, uint64_t),
    return take_memory(bytes) ? use('p', memory) | add('v', address, bytes) : out_of_memory)
FUNCTION(in_context, cuMemSetAccess, (uintptr_t address, size_t bytes, const void*, size_t),
    mprotect((void*)address, bytes, PROT_READ | PROT_WRITE);
    return use('v', address))
FUNCTION(dependable, cuMemUnmap, (uintptr_t address, size_t bytes),
    wait_for_kernels();
    mprotect((void*)address, bytes, PROT_NONE);
    return release('v', address))

FUNCTION(in_context, cuMemHostAlloc, (void** start, size_t bytes, unsigned), *start = std::malloc(bytes))
FUNCTION(dependable, cuMemFreeHost, (void* start), std::free(start))
FUNCTION(in_context, cuMemHostRegister_v2, (uintptr_t start, size_t, unsigned), return add('h', start))
FUNCTION(dependable, cuMemHostUnregister, (uintptr_t start),
    wait_for_kernels();
    return release('h', start))
FUNCTION(in_context, cuMemHostGetDevicePointer_v2, (uintptr_t* address, uintptr_t start, unsigned),
    return use('h', *address = start))

FUNCTION(in_context, cuMemcpyHtoDAsync_v2, (void* to, const void* from, size_t bytes, uintptr_t stream),
    return copy(to, from, bytes, stream))
FUNCTION(in_context, cuMemcpyDtoHAsync_v2, (void* to, const void* from, size_t bytes, uintptr_t stream),
    return copy(to, from, bytes, stream))
FUNCTION(in_context, cuMemcpyDtoDAsync_v2, (void* to, const void* from, size_t bytes, uintptr_t stream),
    return copy(to, from, bytes, stream))
FUNCTION(in_context, cuMemcpy2DAsync_v2, (const Copy2d* rows, uintptr_t stream),
    for (size_t row = 0; row < rows->height; row++)
        std::memcpy(rows->to.row(row), rows->from.row(row), rows->width);
    return use('s', stream))
FUNCTION(in_context, cuMemsetD8Async, (void* start, unsigned char byte, size_t bytes, uintptr_t stream),
    std::memset(start, byte, bytes);
    return use('s', stream))

FUNCTION(in_context, cuModuleLoadData, (uintptr_t* module, const void*),
    wait_for_kernels();
    return create('m', module))
FUNCTION(dependable, cuModuleUnload, (uintptr_t module),
    wait_for_kernels();
    return release('m', module))
FUNCTION(in_context, cuModuleGetFunction, (uintptr_t* kernel, uintptr_t module, const char*),
    wait_for_kernels();
    return use('m', *kernel = module))
FUNCTION(in_context, cuModuleGetGlobal_v2, (void** address, size_t*, uintptr_t module, const char*),
    alignas(256) static char symbol[4096];
    *address = symbol;
    return use('m', module))
FUNCTION(in_context, cuFuncGetAttribute, (int* value, int name, uintptr_t kernel),
    *value = name == 0 ? 1024 : name == 3 ? variable("kernel_stack") : 0;
    return use('m', kernel))
FUNCTION(in_context, cuFuncSetAttribute, (uintptr_t kernel, int, int), return use('m', kernel))
FUNCTION(in_context, cuLaunchKernel, (uintptr_t kernel, unsigned, unsigned, unsigned, unsigned, unsigned,
                                      unsigned, unsigned, uintptr_t stream, void**, void**),
    if (variable("kernel_stack") > variable("stack_limit")) {
        wait_for_kernels();
        variable("stack_limit") = variable("kernel_stack");
    }
    state.busy_streams.insert(stream);
    return use('m', kernel) | use('s', stream))
// clang-format on
