"""Nothing that Python code does can crash the interpreter or give a wrong value."""

import gc
import sys
import threading
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from support import Link, Node, Particle, Track, refused

import nestra
from nestra import f32, i32


def test_a_conversion_that_changes_the_value_sees_one_consistent_copy(device):
    class Emptying:
        def __float__(self):
            rows[0].clear()
            rows.clear()
            gc.collect()
            return 5.0

    rows = [[1.0, Emptying(), 3.0], [4.0]]
    assert device.upload(rows, list[list[f32]]).download() == [[1.0, 5.0, 3.0], [4.0]]


@pytest.mark.parametrize("result", [lambda: 1 / 0, lambda: "text"])
def test_an_odd_float_is_an_error_with_its_path(device, result):
    class Odd:
        def __float__(self):
            return result()

    with refused("raised", path="value[1][0]"):
        device.upload([[], [Odd()]], list[list[f32]])


def test_a_conversion_may_use_the_device(device):
    class Reentrant:
        def __index__(self):
            uploaded.update([7])
            return uploaded.download()[0]

    uploaded = device.upload([1])
    uploaded.update([Reentrant(), 2])
    assert uploaded.download() == [7, 2]


def test_a_list_that_another_thread_changes_gives_whole_rows(device):
    rows, stop = [[1.0] * 50 for _ in range(5000)], threading.Event()

    def churn():
        while not stop.is_set():
            rows.append([float(len(rows) > 0)] * 50)
            del rows[0]

    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for _ in range(5):
            assert {*map(tuple, device.upload(rows).download())} == {(1.0,) * 50}
    finally:
        stop.set()
        thread.join()


def test_a_cycle_is_an_error_with_its_path(device):
    looped = []
    looped += [looped, looped]
    with refused("contains itself"):
        device.upload(looped)
    with refused(path="value[0][0]"):
        device.upload(looped, list[list[f32]])
    chain = Link(1, Link(2))
    chain.next.next = chain
    with refused("Shared[Link]", path="Link.next.next"):
        device.upload(chain)


class Cell(NamedTuple):
    value: i32
    next: "Cell | None"


@pytest.mark.parametrize("cls", [Link, Cell])
def test_a_great_depth_needs_no_stack(device, cls):
    depth, chain = 20 * sys.getrecursionlimit(), None
    for value in range(depth):
        chain = cls(value, chain)
    uploaded, host = device.upload([chain]), [cls(0, None)]
    uploaded.download_into(host)
    for link in (uploaded.download()[0], host[0]):
        values = []
        while link:
            values, link = values.append(link.value) or values, link.next
        assert values == [*reversed(range(depth))]


def test_the_path_into_a_great_depth_stays_short(device):
    chain, graph = Link("bad"), Node("bad", [])
    for _ in range(5000):
        chain, graph = Link(0, chain), Node(0, [graph])
    for value in (chain, graph):
        with refused("more steps", ".value`"):
            device.upload(value)
    nested = [1.0]
    for _ in range(5000):
        nested = [nested]
    with refused("nests more than"):
        device.upload(nested)


def test_copies_beyond_any_memory_are_refused_at_once(device):
    @dataclass
    class Tree:
        children: "list[Tree]"

    tree = Tree([])
    for _ in range(200):
        tree = Tree([tree, tree])
    with refused("Shared"):
        device.upload(tree)
    with refused("Shared", kind=nestra.OutOfMemoryError):
        device.upload([[[[0.0] * 10**5] * 10**5] * 10**5] * 10**5)


def test_instances_are_read_however_they_hold_their_attributes(device):
    class Key:
        def __hash__(self):
            return hash("mass")

        def __eq__(self, other):
            return False

    tracks = [Track("a", float(index), []) for index in range(6)]
    vars(tracks[1])
    tracks[2].extra = 1
    del tracks[3].name
    tracks[3].name = "a"
    tracks[4].__dict__ = {Key(): 0, "hits": [], "MASS".lower(): 4.0, "name": "a"}
    for index in range(100):
        setattr(tracks[5], f"extra{index}", index)
    assert device.upload(tracks).download() == tracks

    del tracks[0].mass
    with refused("AttributeError", path="value[0].mass"):
        device.upload(tracks)
    with refused("AttributeError", path="Particle.x"):
        device.upload(object.__new__(Particle))


def test_properties_and_subclasses_are_not_bypassed(device):
    @dataclass
    class Doubled:
        x: int

        def __getattribute__(self, name):
            value = super().__getattribute__(name)
            return 2 * value if name == "x" else value

    class Reversed(list):
        def __iter__(self):
            return reversed(self)

    @dataclass
    class Heavy(Track):
        charge: int = 0

    assert device.upload(Doubled(2)).part("x").download() == 4
    assert device.upload(Reversed([1, 2])).download() == [2, 1]
    with refused("would come back as a `Track`", path="value[0]"):
        device.upload([Heavy("a", 1, [])], list[Track])


def test_a_row_that_occurs_many_times_gets_each_of_its_values(device):
    uploaded = device.upload([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    shared, base = np.zeros(2), np.zeros(4)
    for host in ([[0.0] * 2] * 3, [shared] * 3, [base[:2], base[1:3], base[2:]]):
        uploaded.download_into(host)
        assert [[*row] for row in host] == [[1, 2], [3, 4], [5, 6]]


def test_transfers_leak_no_reference_and_leave_the_collector_as_it_was(device):
    row = [1.5]
    before = sys.getrefcount(row), sys.getrefcount(row[0])
    device.upload([row, row]).download()
    device.upload([row, range(2)], list[list[f32]])
    assert (sys.getrefcount(row), sys.getrefcount(row[0])) == before
    assert gc.isenabled()
