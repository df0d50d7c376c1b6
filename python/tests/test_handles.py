"""Updates, downloads in place, and parts."""

import gc
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from support import Colour, Link, Node, Particle, Track, assert_same, refused

import nestra
from nestra import Interleaved, Pitched, Soa, f32, u8


def test_download_into_keeps_the_objects_and_their_other_attributes(device):
    uploaded = device.upload([Track("a", 2.0, [1.0, 3.0]), Track("b", 1.0, [])])
    host = [kept := Track("", 0.0, hits := [9.0])]
    kept.note = "mine"
    uploaded.download_into(host)
    assert host == uploaded.download()
    assert host[0] is kept and kept.hits is hits and kept.note == "mine"


@pytest.mark.parametrize("as_views", [False, True])
def test_download_into_overwrites_arrays_and_replaces_those_of_another_length(device, as_views):
    rows = [np.arange(n % 50, dtype="f4") for n in range(20_000)] + [np.ones(100_000, "f4")]
    uploaded, ends = device.upload(rows), np.cumsum([*map(len, rows)])
    host = np.split(np.zeros(ends[-1], "f4"), ends[:-1]) if as_views else [row * 0 for row in rows]
    addresses = [*map(id, host)]
    uploaded.download_into(host)
    assert [*map(id, host)] == addresses
    assert np.array_equal(np.concatenate(host), np.concatenate(rows))

    host[3], host[4].flags.writeable = np.zeros(1, "f4"), False
    uploaded.download_into(host)
    assert_same(host[:6], rows[:6])
    assert id(host[5]) == addresses[5]


def test_download_into_follows_the_hosts_strides_and_wider_dtype(device):
    host = np.zeros((3, 4))
    device.upload(np.arange(6, dtype="f4").reshape(2, 3)).download_into(host.T[::2])
    assert host[:, 2].tolist() == [3, 4, 5]


def test_download_into_refuses_a_root_that_cannot_change(device):
    @dataclass(frozen=True)
    class Frozen:
        count: int
        values: list[int]

    uploaded, host = device.upload(Frozen(1, [2])), Frozen(1, [])
    uploaded.download_into(host)
    assert host.values == [2]
    with refused("cannot be changed", "download()"):
        uploaded.download_into(host := Frozen(5, []))
    assert host == Frozen(5, [])
    with refused("(2,)", "(3,)"):
        device.upload(np.zeros(3)).download_into(np.zeros(2))


def test_download_into_keeps_shared_objects_shared(device):
    nodes = [Node(1, []), Node(2, [])]
    nodes[0].edges.append(nodes[1])
    nodes[1].edges.append(nodes[0])
    uploaded, (first, second) = device.upload(nodes), nodes
    uploaded.part("[0].edges[0].value").update(9)
    first.edges.clear()
    uploaded.download_into(nodes)
    assert nodes == [first, second] and first.edges == [second] and second.value == 9


def test_a_refused_update_leaves_the_old_value(device):
    uploaded = device.upload([[1.0], [2.0]], list[list[f32]])
    with refused(path="value[1][0]"):
        uploaded.update([[5.0], ["x"]])
    with refused(path="value[1][1]"):
        uploaded.part("[1]").update([5.0, 1e99])
    assert uploaded.download() == [[1.0], [2.0]]


def test_a_part_stands_for_its_path(device):
    tracks = device.upload([Track("a", 2.0, [1.0]), Track("b", 3.0, [])])
    hits = tracks.part("[1]").part("hits")
    hits.update([4.0, 5.0])
    assert (tracks.download()[1].hits, len(hits)) == ([4.0, 5.0], 2)
    tracks.update([Track("c", 1.0, []), Track("d", 1.0, [7.0])])
    assert hits.download() == [7.0]
    tracks.update([])
    with refused("out of bounds", path="value"):
        hits.download()


def test_paths_go_through_every_kind_of_type(device):
    value = {
        "pair": (1, "x"),
        "chain": Link(1, Link(2)),
        "grid": np.arange(6).reshape(2, 3),
        "table": {5: "five"},
        "set": {3},
    }
    uploaded = device.upload(value)
    paths = {"pair[1]": "x", "['chain'].next.value": 2, "grid[1][2]": 5, "table[5]": "five"}
    assert {path: uploaded.part(path).download() for path in paths} == paths
    assert device.upload([Particle(1, 2, 3)], Soa[Particle]).part("[0].id").download() == 3
    assert device.upload([[1, 2]], Pitched[f32]).part("[0][1]").download() == 2.0
    assert device.upload([Link(4)], list[Link | str]).part("[0].Link.value").download() == 4

    with refused("no `nothing`", "`pair`"):
        uploaded.part("nothing")
    with refused("`None`", path="value.chain.next.next"):
        uploaded.part("chain.next.next.value")
    with refused("not a path"):
        uploaded.part("pair[")
    with refused("its place in the order"):
        uploaded.part("set[0]").update(9)


@pytest.mark.parametrize(
    ("keys", "spell"),
    [
        ([5, 0, -3, 1], repr),
        (["b", "é", "a]", "it's", ""], repr),
        ([(2, "a"), (1, "z"), (2, "")], repr),
        ([Colour.RED, Colour.GREEN, Colour.BLUE], str),
    ],
)
def test_a_dict_is_indexed_by_its_keys(device, keys, spell):
    value = {key: [position] for position, key in enumerate(keys)}
    key_type = tuple[int, str] if isinstance(keys[0], tuple) else type(keys[0])
    uploaded = device.upload(value, dict[key_type, list[u8]])
    parts = [uploaded.part(f"[{spell(key)}]") for key in keys]
    assert [part.download() for part in parts] == [*value.values()]
    with refused(path=f"value[{spell(keys[0])}][0]"):
        parts[0].update([256])

    uploaded.update({keys[0]: [9]})
    assert parts[0].download() == [9] and spell(keys[1]) in repr(parts[1])
    with refused("no key"):
        parts[1].download()
    with refused("is no"):
        uploaded.part("[1.5]")


def test_any_label_can_be_part_of_a_path(device):
    record = {"a.b": 1, "a_b": 2, "x[0]": 3, "": 4, "%": 5, "it's": 6}
    records = device.upload([record])
    assert {label: records.part(f"[0][{label!r}]").download() for label in record} == record
    code = device.compile(
        "__device__ long long get(size_t, const Labelled* row) { return row->a_b; }"
    )
    assert code.get.call(1, records.part("[0]"))[0] == 2
    assert len(records.column("a.b")) == 1


def test_an_index_from_the_end_follows_the_length(device):
    groups = device.upload([[Particle(1, 2, 3)]])
    last = groups.part("[-1]")
    ids = last.column("id")
    groups.update([[Particle(1, 2, 3)], [Particle(4, 5, 6), Particle(7, 8, 9)]])
    assert last.part("[-1].id").download() == 9 and len(last) == len(ids) == 2
    assert device.upload((1, np.arange(6).reshape(2, 3))).part("[-1][-1][-3]").download() == 3


@pytest.mark.parametrize("hint", [list[list[f32]], list[tuple[f32, f32, f32]], Interleaved[f32]])
def test_download_into_takes_the_matrix_that_was_uploaded_as_rows(device, hint):
    matrix = np.arange(6.0).reshape(2, 3)
    device.upload(matrix, hint).download_into(host := np.zeros((2, 3)))
    assert_same(host, matrix)
    with refused("(3, 2)"):
        device.upload(matrix, hint).download_into(np.zeros((3, 2)))


def test_misuse_of_a_handle_is_refused_with_the_cure(device):
    rows = device.upload([[1.0]])
    for use, words in [
        (lambda: np.asarray(rows), "download()"),
        (lambda: device.upload([rows]), "on a device"),
        (lambda: rows.part(0), "a path is a `str`"),
        (nestra.Device, "Device.auto()"),
    ]:
        with refused(words):
            use()


def test_a_handle_tells_its_size(device):
    d = device.upload([[1.0] * 1000])
    assert 8000 < d.bytes() <= device.uploaded_bytes() and d.part("[0][1]").bytes() == 8


def test_memory_is_freed_with_the_last_handle(device):
    gc.collect()
    before = device.uploaded_bytes()
    part = device.upload([[1.0] * 1000]).part("[0]")
    assert device.uploaded_bytes() >= before + 8000 and len(part) == 1000
    del part
    assert device.uploaded_bytes() == before


def test_handles_describe_themselves(device):
    tracks = device.upload([Track("a", 2.0, [])])
    assert repr(tracks).startswith("<nestra.OnDevice list[Track], ") and str(device) in repr(tracks)
    assert "list[f32], at value[0].hits" in repr(tracks.part("[0].hits"))


def test_a_value_that_is_too_large_is_out_of_memory(device):
    with pytest.raises(nestra.OutOfMemoryError) as caught:
        device.upload(np.broadcast_to(1.0, 2**44))
    assert pickle.loads(pickle.dumps(caught.value)).bytes >= 2**47
