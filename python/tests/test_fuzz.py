"""Fuzzes the reader that builds a type from the table of types in a file.

Most mutants get right checksums, and half of them a body that suits their types. As a test it makes
some hundreds. To run it for longer, with other mutants:

    NESTRA_FUZZ_SECONDS=3600 NESTRA_FUZZ_SEED=1000000 pytest -s python/tests/test_fuzz.py

A failure names the seed of its mutant, which `NESTRA_FUZZ_SEED` then makes first.
"""

import io
import os
import pickle
import struct
import time
import zlib
from pathlib import Path
from random import Random

import pytest
from support import refused
from test_copies import VALUES, saved

import nestra

FILES = Path(__file__).parents[2] / "tests/data/format-1"

NUMBERS = {"bool": 1, "u8": 1, "i16": 2, "f16": 2, "f32": 4, "u32": 4, "f64": 8, "i64": 8}
HOLDERS = ["list", "set", "map", "option", "box", "shared", "soa", "interleaved", "csr"]
HOLDERS += ["pitched 2", "pitched 3", "array 0", "array 2", "array 3"]
ODD_KINDS = ["", "array", "array ²", "array -1", f"array {2**31}", f"array {2**64}", "pitched 1"]
KINDS = [*NUMBERS, *HOLDERS, "string", *["struct", "union", "enum"] * 4]
NAMES = ["", "", "A", "B", "x", "y", "0", "1", "key", "value", "vector", "Record_00000000", "Path"]
NAMES += [
    "self",
    "class",
    "mro",
    "name",
    "_",
    "_x_",
    "__class__",
    "__init__",
    "__slots__",
    "__dict__",
]
NAMES += ["a b", "a.b", "a;}", "a::b", "\0", "é", "²", "ﬁ", "fi", "int", "nestra", "None"]


def number(value):
    return struct.pack("<Q", value % 2**64)


def text(value):
    return number(len(value.encode())) + value.encode()


def header_of(entries, totals):
    header = number(len(entries))
    for (kind, name, members), own in zip(entries, totals, strict=True):
        header += text(kind) + text(name) + number(len(members))
        header += b"".join(text(label) + number(at) for label, at in members)
        header += b"".join(map(number, own))
    return header


def entries_of(header):
    stream = io.BytesIO(header)

    def numbers(count=1):
        return struct.unpack(f"<{count}q", stream.read(8 * count))[0]

    def texts():
        return stream.read(numbers()).decode()

    def entry():
        return [texts(), texts(), [[texts(), numbers()] for _ in range(numbers())], numbers(3)][:3]

    return [entry() for _ in range(numbers())]


def framed(header, body):
    file, checksum = b"\x89NESTRA\n\1\0\0\0", 0
    file += struct.pack("<I", zlib.crc32(file))
    for frame in [header, body]:
        checksum = zlib.crc32(frame, checksum)
        file += struct.pack("<II", len(frame), ~len(frame) % 2**32) + frame
        file += struct.pack("<I", checksum)
    return file


def unframed(file):
    end = 24 + int.from_bytes(file[16:20], "little")
    return file[24:end], file[end + 12 : -4]


def renumbered(entries):
    """The types that the first leads to, in the order in which a writer numbers them."""
    order = [0]
    for index in order:
        kind, _, members = entries[index]
        order += dict.fromkeys(at for _, at in members if kind != "enum" and at not in order)
    return [
        [kind, name, [[label, at if kind == "enum" else order.index(at)] for label, at in members]]
        for kind, name, members in map(entries.__getitem__, order)
    ]


def mutate_types(entries, random):
    def new_members(kind):
        count = random.randrange(4) if kind in ("struct", "union", "enum") else kind in HOLDERS
        labels = random.sample(NAMES, count) if kind not in HOLDERS else [""]
        return [[label, random.randrange(len(entries))] for label in labels]

    entry = random.choice(entries)
    member = random.choice(entry[2] or [["", 0]])
    kind = random.choice(KINDS if random.randrange(12) else ODD_KINDS)
    match random.randrange(7):
        case 0:
            entry[0] = kind if entry[0] != "enum" else "enum"
        case 1:
            entry[0], entry[2] = kind, new_members(kind)
        case 2:
            entry[1] = random.choice(NAMES)
        case 3:
            member[0] = random.choice(NAMES)
        case 4:
            member[1] = random.randrange(len(entries))
        case 5:
            entries.append([*entry])
            entry[:] = random.choice(HOLDERS), "", [["", len(entries) - 1]]
        case _:
            entry[2] += new_members(entry[0])


def file_of(entries, random):
    """A file with these types, and a small random value. It is right for all that a writer can make."""
    body, objects, steps = bytearray(), [], iter(range(300))

    def value(index, depth):
        kind, _, members = entries[index]
        parts, word = [at for _, at in members], kind.partition(" ")[0]
        if next(steps, None) is None or depth > 20:
            return
        count = random.randrange(3) if depth < 4 else 0
        if kind in NUMBERS:
            body.extend(number(random.randrange(2))[: NUMBERS[kind]])
        elif kind == "string":
            body.extend(text(random.choice(NAMES)))
        elif kind in ("enum", "union", "option"):
            body.append(count := count % max(2 if kind == "option" else len(parts), 1))
            parts = {"enum": [], "union": parts[count : count + 1], "option": parts * count}[kind]
        elif kind == "shared":
            body.extend(number(0))
            objects.extend({index} - {*objects})
            parts = []
        elif word == "array":
            parts *= int(kind[6:]) if kind in HOLDERS else 0
        elif kind not in ("struct", "box"):
            lengths = {"pitched 3": 3, "pitched 2": 2, "interleaved": 2, "csr": 2}.get(kind, 1)
            count = min(count, 1) if kind == "soa" or lengths > 1 else count
            body.extend(number(count) * (lengths if count or word == "pitched" else 1))
            parts *= count
        for part in parts:
            value(part, depth + 1)

    value(0, 0)
    for index in objects:
        for _, target in entries[index][2]:
            value(target, 2)
    totals = [
        (0, 0, index in objects) if kind == "shared" else (300, 300, 1000)
        for index, (kind, _, _) in enumerate(entries)
    ]
    return framed(header_of(entries, totals), bytes(body))


def mutate_bytes(data, random):
    at = random.randrange(len(data) + 1)
    old, shift = int.from_bytes(data[at : at + 8], "little"), random.randrange(64)
    new = random.choice([old ^ 1 << shift % 8, old + 1, old - 1, 1 << shift, shift, -1 % 2**shift])
    piece = data[at : at + (1 << shift % 7)]
    choices = [b"", piece * 2, *[(number(new) + piece[8:])[: len(piece)]] * 6]
    return data[:at] + random.choice(choices) + data[at + len(piece) :]


def mutant_of(file, random):
    frames = [*unframed(file)]
    if random.randrange(2):
        entries = entries_of(frames[0])
        for _ in range(1 << random.randrange(3)):
            mutate_types(entries, random)
        return file_of(renumbered(entries), random)
    for _ in range(1 << random.randrange(2)):
        index = int(random.randrange(3) == 0)
        frames[index] = mutate_bytes(frames[index], random)
    return framed(*frames) if random.randrange(16) else mutate_bytes(framed(*frames), random)


def accepts(device, mutant):
    try:
        value = device.restore(io.BytesIO(mutant))
    except (nestra.InvalidDataError, nestra.OutOfMemoryError):
        return False
    # A valid mutant may stand for a huge value, such as a list of empty tuples.
    if value._root.whole.root.value_bytes() < 1 << 20:
        assert unframed(saved(value.clone()))[1] in mutant
        try:
            value.download()
        except nestra.InvalidDataError as error:
            assert "has a cycle" in str(error) or "without rows" in str(error)
    return True


def test_a_mutant_is_refused_or_is_a_value_that_can_be_downloaded_and_copied(device):
    files = [saved(device.upload(value, hint)) for value, hint in VALUES]
    files += [
        (FILES / f"{name}.nestra").read_bytes() for name in ["containers", "layouts", "shared"]
    ]
    first, seconds = (int(os.environ.get(f"NESTRA_FUZZ_{it}", "0")) for it in ["SEED", "SECONDS"])
    end, tried, accepted, longest = time.monotonic() + seconds, 0, 0, 0.0
    while time.monotonic() < end if seconds else tried < 1000:
        seed = first + tried
        mutant, start = mutant_of(files[seed % len(files)], Random(seed)), time.monotonic()
        try:
            accepted += accepts(device, mutant)
        except BaseException as error:
            raise AssertionError(f"the mutant has the seed {seed}") from error
        tried, longest = tried + 1, max(longest, time.monotonic() - start)
    print(f"{tried} mutants, of which {accepted} were accepted; the slowest took {longest:.3f} s")
    assert tried < 1000 or tried / 50 < accepted < tried / 2


def table(*types):
    """The entries for some types, each a kind, a name, and the indices or the labelled indices of its members."""
    return [
        [kind, name, [[*it] if isinstance(it, tuple) else ["", it] for it in members]]
        for kind, name, *members in types
    ]


def restored(device, entries, body, objects=0):
    totals = [(0, 0, objects) if kind == "shared" else (9000,) * 3 for kind, _, _ in entries]
    return device.restore(io.BytesIO(framed(header_of(entries, totals), body)))


def test_a_cycle_or_a_deep_value_without_a_class_does_not_overflow_the_stack(device):
    ring = table(("shared", "", 1), ("union", "Ring", ("Next", 0)))
    nested = table(("union", "Json", ("Null", 1), ("List", 2)), ("struct", ""), ("list", "", 0))
    assert restored(device, nested, (b"\1" + number(1)) * 2 + b"\0").download() == [[()]]
    for value in [
        restored(device, ring, number(0) + b"\0" + number(0), objects=1),
        restored(device, nested, (b"\1" + number(1)) * 8000 + b"\0"),
    ]:
        with refused("nested more than", kind=nestra.InvalidDataError):
            value.download()

    chain = table(("struct", "Cons", ("0", 1)), ("option", "", 2), ("box", "", 0))
    link, depth = restored(device, chain, b"\1" * 8000 + b"\0").download(), 0
    while link := link[0]:
        depth += 1
    assert depth == 8000


def test_the_keys_of_a_file_can_be_hashed_or_are_refused(device):
    key = ("struct", "Key", ("id", 2), ("tags", 3))
    entries = table(
        ("set", "", 1), key, ("array 2", "", 4), ("option", "", 5), ("u8", ""), ("set", "", 4)
    )
    body = number(1) + b"\7\6\1" + number(1) + b"\5"
    assert restored(device, entries, body).download() == {((7, 6), frozenset([5]))}
    with refused("a key that holds", kind=nestra.InvalidDataError):
        restored(device, table(("set", "", 1), ("struct", "Key", ("inner", 0))), number(0))


@pytest.mark.parametrize(
    "entries",
    [
        table(("struct", "Wide", *((f"x{i}", 1) for i in range(40_000))), ("u8", "")),
        table(("struct", "", *((str(i), 1) for i in range(4000))), ("struct", "N" * 500_000)),
        table(*(("struct", "", ("0", i + 1), ("1", i + 1)) for i in range(60)), ("u8", "")),
    ],
    ids=["wide", "long names", "doubling"],
)
def test_a_short_table_cannot_stand_for_a_huge_type(device, entries):
    with refused("too large", kind=nestra.InvalidDataError):
        restored(device, entries, b"")


OPTION = ("option", "", 2)


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        (
            table(("struct", "S", ("x", 1)), OPTION, ("option", "", 3), ("u8", "")),
            "`S.x` is an option",
        ),
        (table(("option", "", 1), ("box", "", 2), ("option", "", 3), ("u8", "")), "`Some(None)`"),
        (
            table(("option", "", 1), ("union", "U", ("A", 2)), ("option", "", 3), ("u8", "")),
            "`Some(None)`",
        ),
        (table(("union", "U", ("Id", 1), ("Count", 1)), ("u32", "")), "`Id` and `Count` of `U`"),
        (
            table(("union", "E", ("Neg", 1), ("Num", 2)), ("box", "", 0), ("f32", "")),
            "`Num { value",
        ),
        (
            table(
                ("union", "U", ("A", 1), ("B", 2)),
                ("option", "", 3),
                ("option", "", 4),
                ("u8", ""),
                ("string", ""),
            ),
            "of the class `NoneType`",
        ),
    ],
)
def test_a_type_is_refused_if_two_of_its_values_would_be_one_in_python(device, entries, words):
    with refused(words, kind=nestra.InvalidDataError):
        restored(device, entries, b"\0")


@pytest.mark.parametrize("root", [("union", "U", ("Pair", 1)), ("set", "", 1)])
def test_a_field_is_refused_if_python_would_read_its_name_as_another(device, root):
    entries = table(root, ("struct", "Pair", ("fi", 2), ("\ufb01", 2)), ("u8", ""))
    with refused("as `fi`", kind=nestra.InvalidDataError):
        restored(device, entries, b"\0\0\0")


def test_variants_with_several_fields_and_enums_get_classes_that_can_be_pickled(device):
    line, box = (("struct", name, ("0", 3), ("1", 4)) for name in ["Line", "Box"])
    figure = ("union", "Figure", ("Line", 1), ("Box", 2))
    entries = table(figure, line, box, ("u8", ""), ("enum", "Col", ("Red", 7), ("Blue", 2)))
    value = pickle.loads(pickle.dumps(restored(device, entries, b"\1\5\1")))
    host, file = pickle.loads(pickle.dumps(value.download())), saved(value)
    assert (type(host).__name__, host[0], host[1].name, host[1].value) == ("Box", 5, "Blue", 2)
    value.update(type(host)(True, host[1]))
    value.update(host)
    assert saved(value) == file


def test_a_vector_of_cuda_stays_one(device):
    entries = table(("list", "", 1), ("array 4", "vector", 2), ("f32", ""))
    value = restored(device, entries, number(1) + struct.pack("<4f", 1, 2, 3, 4))
    assert entries_of(next(iter(unframed(saved(value))))) == entries
    code = device.compile("""
        __global__ void set(nestra::Vec<float4>* all) { (*all)[0].w = 7; }
        __global__ void take(nestra::Vec<nestra::Array<float, 4>>*) {}""")
    code.set.launch(value, threads=1, block=1)
    assert value.download() == [(1, 2, 3, 7)]
    with refused("No annotation stands for `float4`"):
        code.set.launch(device.upload([1.0]), threads=1)
    with refused("`list[np.dtype(('float32', (4,)))]`"):
        code.take.launch(value, threads=1)


def test_the_name_of_a_type_in_a_file_does_not_become_code(device):
    entries = table(("struct", "A{}; #error", ("x; int y", 1)), ("u8", ""))
    value = restored(device, entries, b"\1")
    kernel = device.compile("template <class T> __global__ void set(T* t) { t->x__int_y = 5; }").set
    kernel.launch(value, threads=1, block=1)
    assert value.download() == {"x; int y": 5}
