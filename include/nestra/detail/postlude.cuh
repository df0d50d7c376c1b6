// The Rust front end includes this header at the end of every source that it compiles.
#pragma once

#ifdef NESTRA_UNCHECKED
static_assert(!::nestra::detail::checks,
              "NESTRA_UNCHECKED comes too late in the source; call `Source::unchecked`");
#endif
