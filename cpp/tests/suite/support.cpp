// The functions that support.hpp declares.
#include "support.hpp"

#include <sys/mman.h>

#include <filesystem>
#include <optional>

void require_clean_device() {
    nestra::synchronize();
    REQUIRE(nestra::uploaded_bytes() == 0);
}

nestra::Error require_error(const char* file, int line, const std::function<void()>& call,
                            nestra::ErrorKind kind, std::initializer_list<const char*> texts) {
    INFO("in the REQUIRE_ERROR at ", std::string(file), ":", line);
    std::optional<nestra::Error> thrown;
    try {
        call();
    } catch (const nestra::Error& error) {
        thrown = error;
    }
    REQUIRE(thrown.has_value());
    const std::string message = thrown->what();
    CAPTURE(message);
    REQUIRE(thrown->kind() == kind);
    for (const std::string text : texts) {
        CAPTURE(text);
        REQUIRE(message.find(text) != std::string::npos);
    }
    return *thrown;
}

int many(int large) { return std::getenv("NESTRA_GUARD") ? large / 100 : large; }

#ifndef __CUDACC__
// The emulator keeps device memory in a memfd, whose first byte has the device address `base`.
void launch(const std::function<void()>& kernel) {
    void* const base = reinterpret_cast<void*>(0x2000'0000'0000);
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (read_symlink(entry).string().find("/memfd:nestra-device ") != 0)
            continue;
        const std::size_t bytes = file_size(entry);
        const int file = std::stoi(entry.path().filename());
        const int flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
        REQUIRE(mmap(base, bytes, PROT_READ | PROT_WRITE, flags, file, 0) == base);
        kernel();
        REQUIRE(munmap(base, bytes) == 0);
        return;
    }
    FAIL("built without nvcc, the tests need NESTRA_DEVICE=emulator");
}
#endif
