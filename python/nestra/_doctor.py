"""Says which driver, GPUs, NVRTC and compilers this machine has, and how to get what is missing.

Then it uploads some rows, runs a kernel on them, and downloads them. It fails only if that round
trip does.
"""

import argparse
import sys

from . import _native
from ._compiler import load_nvrtc
from ._device import Device
from ._errors import Error

SOURCE = """
__global__ void extend(nestra::Vec<nestra::Vec<long long>>* rows) {
    for (auto i : nestra::grid(rows->size())) (*rows)[i].push_back(7);
}"""


def round_trip() -> tuple[bool, str]:
    """Returns whether a round trip works, and on which device or why not."""
    try:
        device = Device.auto()
        rows = device.upload([[1, 2], []])
        device.compile(SOURCE).extend.launch(rows, threads=2)
        result = rows.download()
    except Error as error:
        return False, str(error)
    if result != [[1, 2, 7], [7]]:
        return False, f"the rows came back as {result}"
    if device.cuda_ordinal is None:
        return True, f"on {device}, which needs nothing that is missing above"
    return True, f"on {device}"


def main() -> None:
    argparse.ArgumentParser("nestra-doctor", description=__doc__).parse_args()
    load_nvrtc()
    print(_native.doctor_survey(), end="", flush=True)
    works, text = round_trip()
    print(_native.doctor_row("Round trip", "works" if works else "FAILS", text), end="")
    sys.exit(0 if works else 1)
