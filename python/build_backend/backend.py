"""Builds the wheel with maturin, after CMake has installed the C++ front end into the package.

Run as a script, it only does the latter, and passes its arguments on to CMake.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

ROOT = Path(__file__).resolve().parents[2]
os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def install_cpp(*options: str) -> None:
    package = ROOT / "python/nestra"
    for folder in ("include", "lib"):
        shutil.rmtree(package / folder, ignore_errors=True)
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
    with TemporaryDirectory() as build:
        for arguments in (
            ["-S", str(ROOT), "-B", build, "-GNinja", f"-DNESTRA_CARGO_DIR={target}", *options],
            ["--build", build],
            ["--install", build, "--prefix", str(package)],
        ):
            subprocess.run(["cmake", *arguments], check=True)
    # A wheel cannot hold a link.
    link = package / "lib/libnestra.so"
    library = link.resolve()
    link.unlink()
    shutil.copy(library, link)


def build_wheel(*arguments: Any, **options: Any) -> Any:
    install_cpp()
    return maturin.build_wheel(*arguments, **options)


def build_editable(*arguments: Any, **options: Any) -> Any:
    install_cpp()
    return maturin.build_editable(*arguments, **options)


if __name__ == "__main__":
    install_cpp(*sys.argv[1:])
