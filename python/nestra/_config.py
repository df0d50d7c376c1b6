"""Prints what a C++ program needs to use the nestra in this package.

nvcc program.cu $(nestra-config --flags)
cmake -B build -Dnestra_DIR=$(nestra-config --cmake-dir)
"""

import argparse
from importlib.metadata import version
from pathlib import Path


def main() -> None:
    prefix = Path(__file__).resolve().parent
    include, lib = prefix / "include", prefix / "lib"
    # Both nvcc and g++ take -Xlinker.
    compiling, linking = f"-I{include}", f"-L{lib} -Xlinker -rpath={lib} -lnestra"
    answers = {
        "--flags": ("the options for compiling and linking", f"{compiling} {linking}"),
        "--cflags": ("the options for compiling", compiling),
        "--libs": ("the options for linking with the shared library", linking),
        "--static-libs": (
            "the options for linking with the static library",
            f"{lib / 'libnestra.a'} -ldl -lpthread -lm",
        ),
        "--include-dir": ("the folder of the headers", include),
        "--cmake-dir": ("the folder of the CMake package", lib / "cmake/nestra"),
        "--version": ("the version", version("nestra")),
    }
    parser = argparse.ArgumentParser(
        "nestra-config", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for option, (meaning, answer) in answers.items():
        parser.add_argument(option, action="append_const", dest="asked", const=answer, help=meaning)
    asked = parser.parse_args().asked
    if not asked:
        parser.error("say what to print, such as --flags")
    print(*asked)
