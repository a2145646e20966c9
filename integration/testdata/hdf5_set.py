"""Usage: hdf5_set.py write|read|family|blocks|large|plain|linked DIR [COUNT]

Writes a set with each kind of reference that HDF5 has, or reads every piece of
one through its root and checks the values, or writes a Sidre root as a family,
or a virtual dataset whose sources are numbered by %b, or a set of 1 GiB, or
COUNT files that are no roots, or those with a root that links to them.
"""
import io
import os
import sys

import h5py
import numpy

PARTS, LENGTH = 8, 1000


def values(kind, part):
    return numpy.arange(LENGTH, dtype="i8") * (kind + 1) + part + 1


def write():
    for directory in ("links", "sources", "raw"):
        os.mkdir(directory)
    layout = h5py.VirtualLayout((PARTS, LENGTH), "i8")
    with h5py.File("index.h5", "w", libver="latest") as index, h5py.File("master.h5", "w") as master:
        for part in range(PARTS):
            for kind, name in enumerate((f"links/part {part}.h5", f"sources/rank{part}.h5")):
                with h5py.File(name, "w") as piece:
                    piece.create_dataset("data", data=values(kind, part), compression="gzip")
            index[f"part{part}"] = h5py.ExternalLink(f"links/part {part}.h5", "data")
            layout[part] = h5py.VirtualSource(f"sources/rank{part}.h5", "data", (LENGTH,))
        master["index"] = h5py.ExternalLink("index.h5", "/")
        master.create_virtual_dataset("virtual", layout)
        slots = [(f"raw/{part}.bin", 0, 8 * LENGTH) for part in range(PARTS)]
        master.create_dataset("raw", data=[values(2, part) for part in range(PARTS)], external=slots)
    h5py.File("links/stray.h5", "w").close()


def read():
    with h5py.File("master.h5", "r") as master:
        for part in range(PARTS):
            for kind, got in enumerate((master[f"index/part{part}"][:], master["virtual"][part], master["raw"][part])):
                if not numpy.array_equal(got, values(kind, part)):
                    sys.exit(f"piece {part} of kind {kind} is wrong")


def family():
    with h5py.File("root_%d.h5", "w", driver="family", memb_size=4096) as root:
        root["padding"] = values(0, 0)
        root["file_pattern"] = numpy.array(list("m%d") + [""], "S1")
        root["number_of_files"] = [2]
        root["protocol/name"] = numpy.array(list("sidre_hdf5") + [""], "S1")
    for member in ("m0", "m1"):
        h5py.File(member, "w").close()


def blocks():
    for block in range(3):
        with h5py.File(f"block{block}.h5", "w") as piece:
            piece["data"] = values(0, block)
    space = h5py.h5s.create_simple((0,), (h5py.h5s.UNLIMITED,))
    space.select_hyperslab((0,), (h5py.h5s.UNLIMITED,), (LENGTH,), (LENGTH,))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"block%b.h5", b"data", h5py.h5s.create_simple((LENGTH,)))
    with h5py.File("master.h5", "w") as master:
        h5py.h5d.create(master.id, b"virtual", h5py.h5t.NATIVE_INT64, space, dcpl=properties).close()


def large():
    with h5py.File("master.h5", "w") as master:
        for part in range(512):
            with h5py.File(f"part{part}.h5", "w") as piece:
                piece["data"] = numpy.random.default_rng(part).random(1 << 18)
            master[f"part{part}"] = h5py.ExternalLink(f"part{part}.h5", "data")


def plain(count):
    """Returns the files' names. They are copies of 16, as the library is slow to write each."""
    samples = []
    for groups in range(16):
        memory = io.BytesIO()
        with h5py.File(memory, "w") as piece:
            piece["data"] = values(0, groups)
            for group in range(groups // 4):
                piece[f"field{group}/values"] = values(1, group)[:100]
        samples.append(memory.getvalue())
    names = [f"d{part // 100}/part{part}.h5" for part in range(int(count))]
    for part, name in enumerate(names):
        os.makedirs(os.path.dirname(name), exist_ok=True)
        with open(name, "wb") as piece:
            piece.write(samples[part % len(samples)])
    return names


def linked(count):
    with h5py.File("master.h5", "w", libver="latest") as master:
        for part, name in enumerate(plain(count)):
            master[f"part{part}"] = h5py.ExternalLink(name, "data")


os.chdir(sys.argv[2])
{action.__name__: action for action in (write, read, family, blocks, large, plain, linked)}[sys.argv[1]](*sys.argv[3:])
