// Goes behind every source that the Rust front compiles.
#pragma once

#ifdef NESTRA_UNCHECKED
static_assert(!::nestra::detail::checks,
              "NESTRA_UNCHECKED comes too late in the source; call `Source::unchecked`");
#endif
