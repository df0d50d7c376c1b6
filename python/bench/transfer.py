"""Times nestra's transfers beside the fastest other ways from Python objects to the GPU and back.

The peers flatten with NumPy or pyarrow and copy with CuPy. On the emulator they only flatten, and
there is no floor. Each result is checked, and each time is a median.
"""

import argparse
import gc
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, pairwise
from operator import attrgetter, itemgetter
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa

import nestra
from nestra import f32, i32

Work = Callable[[], object]
FIELDS = {"x": "f4", "y": "f4", "z": "f4", "id": "i4"}


class Record(TypedDict):
    x: f32
    y: f32
    z: f32
    id: i32


@dataclass
class Plain:
    x: f32
    y: f32
    z: f32
    id: i32


@dataclass(slots=True)
class Slotted:
    x: f32
    y: f32
    z: f32
    id: i32


class Bench:
    def __init__(self, count: int, seconds: float) -> None:
        self.device, self.count, self.seconds = nestra.Device.auto(), count, seconds
        self.gpu: Any = None
        if self.device.cuda_ordinal is not None:
            import cupy

            self.gpu = cupy
        random = np.random.default_rng(1)
        self.offsets = np.append(0, np.cumsum(random.integers(0, 65, count))).astype("i4")
        self.values = random.random(self.offsets[-1], "f4")
        self.bounds = [*pairwise(self.offsets.tolist())]
        self.on_gpu = self.send(self.values, self.offsets)

    def send(self, *arrays: Any) -> list[Any]:
        if not self.gpu:
            return [*arrays]
        sent = [self.gpu.asarray(array) for array in arrays]
        self.gpu.cuda.Device().synchronize()
        return sent

    def send_arrow(self, array: Any) -> list[Any]:
        return self.send(*(np.frombuffer(it, "u1") for it in array.buffers() if it))

    def fetch(self) -> list[Any]:
        return [array.get() if self.gpu else array for array in self.on_gpu]

    def time(self, work: Work) -> float:
        """The median time of `work` in ms, without that of freeing its result."""
        times: list[float] = []
        while sum(times) < self.seconds and len(times) < 15:
            start = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - start)
            del result
        return 1e3 * statistics.median(times)

    def compare(self, name: str, own: Work, **peers: Work) -> None:
        took, others = self.time(own), {peer: self.time(work) for peer, work in peers.items()}
        listed = ", ".join(f"{peer} {ms:.1f}" for peer, ms in others.items())
        print(f"{name:24}{took:9.1f}{min(others.values()) / took:8.2f}  {listed}", flush=True)

    def lists(self) -> None:
        rows = [self.values[start:end].tolist() for start, end in self.bounds]
        uploaded, arrow = self.device.upload(rows, list[list[f32]]), pa.list_(pa.float32())
        assert np.array_equal(uploaded.to_arrow().values, self.values)

        def flatten() -> object:
            offsets = np.cumsum(np.fromiter(map(len, rows), "i4", len(rows)))
            return self.send(offsets, np.fromiter(chain.from_iterable(rows), "f4", offsets[-1]))

        def slices() -> object:
            values, offsets = self.fetch()
            gc.disable()
            made = [values[start:end].tolist() for start, end in pairwise(offsets.tolist())]
            gc.enable()
            return made

        self.compare(
            "lists of lists, up",
            lambda: self.device.upload(rows, list[list[f32]]),
            pyarrow=lambda: self.send_arrow(pa.array(rows, arrow)),
            fromiter=flatten,
        )
        self.compare("new lists, down", uploaded.download, tolist=slices)

    def arrays(self) -> None:
        rows = [self.values[start:end].copy() for start, end in self.bounds]
        uploaded = self.device.upload(rows)

        def flatten() -> object:
            offsets = np.cumsum(np.fromiter(map(len, rows), "i4", len(rows)))
            return self.send(offsets, np.concatenate(rows))

        def scatter() -> None:
            values, offsets = self.fetch()
            for row, (start, end) in zip(rows, pairwise(offsets.tolist()), strict=True):
                row[:] = values[start:end]

        self.compare("NumPy rows, up", lambda: self.device.upload(rows), concatenate=flatten)
        self.compare("NumPy rows, down into", lambda: uploaded.download_into(rows), loop=scatter)
        uploaded.update([row + 1 for row in rows[:1000]])
        uploaded.download_into(first := rows[:1000])
        assert np.array_equal(np.concatenate(first), self.values[: self.offsets[len(first)]] + 1)

    def records(self, name: str, cls: Any, getter: Callable[[str], Any]) -> None:
        points = self.values[: 3 * self.count].reshape(-1, 3).tolist()
        records = [cls(x=x, y=y, z=z, id=index) for index, (x, y, z) in enumerate(points)]
        assert self.device.upload(records, list[cls]).part("[-1]").download() == records[-1]

        def columns() -> object:
            each = (np.fromiter(map(getter(it), records), FIELDS[it], self.count) for it in FIELDS)
            return self.send(*each)

        peers: dict[str, Work] = {"fromiter": columns}
        if cls is Record:
            struct = pa.struct({field: pa.from_numpy_dtype(FIELDS[field]) for field in FIELDS})
            peers["pyarrow"] = lambda: self.send_arrow(pa.array(records, struct))
        self.compare(f"{name}, up", lambda: self.device.upload(records, list[cls]), **peers)

    def arrow(self) -> None:
        rows = pa.ListArray.from_arrays(self.offsets, self.values)
        uploaded, peers = self.device.upload(rows), {"cupy": lambda: self.send_arrow(rows)}
        assert uploaded.to_arrow().equals(rows)
        self.compare("Arrow, up", lambda: self.device.upload(rows), **peers)
        if self.gpu:
            size = self.values.nbytes + 16 * self.count
            pinned = np.frombuffer(self.gpu.cuda.alloc_pinned_memory(size), "u1", size)
            target = self.gpu.empty(size, "u1")
            floor = self.time(lambda: (target.set(pinned), self.gpu.cuda.Device().synchronize()))
            print(f"{'the floor, up':24}{floor:9.1f}")

        def rebuild() -> object:
            return pa.ListArray.from_arrays(*self.fetch()[::-1])

        self.compare("Arrow, down", uploaded.to_arrow, cupy=rebuild)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2**20)
    parser.add_argument("--seconds", type=float, default=3.0, help="for the runs of each timing")
    options = parser.parse_args()
    bench = Bench(options.rows, options.seconds)
    # The peers are spared the collector's walks over the workloads.
    gc.set_threshold(2**30)
    print(f"{options.rows} rows on {bench.device}, in ms")
    print(f"{'':24}{'nestra':>9}{'gain':>8}  peers")
    bench.arrow()
    bench.arrays()
    bench.records("dicts", Record, itemgetter)
    bench.records("dataclasses", Plain, attrgetter)
    bench.records("dataclasses with slots", Slotted, attrgetter)
    bench.lists()


if __name__ == "__main__":
    main()
