// doctest's runner. `--test-case='*TEXT*'` runs the tests whose names contain TEXT.
#define DOCTEST_CONFIG_IMPLEMENT_WITH_MAIN
#include <doctest/doctest.h>
