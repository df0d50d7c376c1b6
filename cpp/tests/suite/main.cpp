// usage: suite [TEXT]    runs the tests whose names contain TEXT
#include "support.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <map>

namespace {

auto& tests() {
    static std::map<std::string, void (*)()> all;
    return all;
}

} // namespace

bool add_test(const char* name, void (*body)()) { return tests().emplace(name, body).second; }

void fail(const char* file, int line, const std::string& words) {
    throw std::logic_error(std::string(file) + ":" + std::to_string(line) + ": " + words);
}

void check_throws(const char* file, int line, const std::function<void()>& call,
                  nestra::ErrorKind kind, std::initializer_list<const char*> texts) {
    try {
        call();
    } catch (const nestra::Error& error) {
        const std::string message = error.what();
        if (error.kind() != kind)
            fail(file, line, "an error of another kind: " + message);
        for (const char* text : texts)
            if (message.find(text) == std::string::npos)
                fail(file, line, "\"" + std::string(text) + "\" is not in: " + message);
        return;
    }
    fail(file, line, "nothing was thrown");
}

int many(int large) { return std::getenv("NESTRA_GUARD") ? large / 100 : large; }

#ifndef __CUDACC__
void launch(const std::function<void()>& kernel) {
    void* const base = reinterpret_cast<void*>(0x2000'0000'0000);
    for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
        if (read_symlink(entry).string().find("/memfd:nestra-device ") != 0)
            continue;
        const std::size_t bytes = file_size(entry);
        const int file = std::stoi(entry.path().filename());
        const int flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
        CHECK(mmap(base, bytes, PROT_READ | PROT_WRITE, flags, file, 0) == base);
        kernel();
        CHECK(munmap(base, bytes) == 0);
        return;
    }
    fail(__FILE__, __LINE__, "built without nvcc, the tests need NESTRA_DEVICE=emulator");
}
#endif

int main(int argc, char** argv) {
    int passed = 0, failed = 0;
    for (const auto& [name, body] : tests()) {
        if (argc > 1 && name.find(argv[1]) == std::string::npos)
            continue;
        try {
            body();
            nestra::synchronize();
            CHECK(nestra::uploaded_bytes() == 0);
            ++passed;
        } catch (const std::exception& error) {
            std::fprintf(stderr, "FAILED %s\n    %s\n", name.c_str(), error.what());
            ++failed;
        }
    }
    std::printf("%d passed, %d failed\n", passed, failed);
    return failed > 0 || passed == 0;
}
