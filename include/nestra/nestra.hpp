// nestra for C++17: nested data on the GPU and back, in one call. docs/cpp.md is the reference.
#pragma once

#if __cplusplus < 201703L
#error "nestra needs C++17: compile with -std=c++17 or later"
#endif

#include "host/error.hpp"
#include "host/fields.hpp"
#include "host/layouts.hpp"
#include "host/on_device.hpp"
#include "host/upload.hpp"
#include "host/view.hpp"
