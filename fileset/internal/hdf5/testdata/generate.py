"""Writes hdf5-VERSION.tar.bz2: files across the library's options, and what was put in them.

Run once with each of h5py 3.7.0 on HDF5 1.10.8 (Debian 12), and h5py 3.16.0 on
HDF5 1.14.6 and 2.2.0 (conda-forge). With the argument "large" it also writes
structures that take megabytes, which are not checked in.
"""
import ctypes, json, os, sys, tarfile, tempfile, zlib
import h5py, numpy as np
from h5py import h5d, h5f, h5g, h5p, h5s, h5t

LARGE = "large" in sys.argv
lib = ctypes.CDLL(next(l.split()[-1] for l in open("/proc/self/maps") if "libhdf5" in l and "_hl" not in l))


def call(name, plist, *args):
    assert getattr(lib, name)(ctypes.c_int64(plist.id), *args) >= 0, name


def create(name, latest=False, userblock=0, sizes=None, paged=False, shared=False, ordered=False, istore=False):
    c, a = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    a.set_libver_bounds(h5f.LIBVER_LATEST if latest else h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    c.set_userblock(userblock)
    if sizes:
        c.set_sizes(*sizes)
    if paged:
        c.set_file_space_strategy(h5f.FSPACE_STRATEGY_PAGE, True, 1)
    if shared:
        call("H5Pset_shared_mesg_nindexes", c, 2)
        call("H5Pset_shared_mesg_index", c, 0, 1 << 1 | 1 << 3, 1)
        call("H5Pset_shared_mesg_index", c, 1, 1 << 5 | 1 << 11 | 1 << 12, 1)
    if ordered:
        c.set_link_creation_order(h5p.CRT_ORDER_TRACKED | h5p.CRT_ORDER_INDEXED)
    if istore:  # superblock 1, and deep trees
        call("H5Pset_istore_k", c, 2)
        call("H5Pset_sym_k", c, 2, 2)
    return h5py.File(h5f.create(name.encode(), fcpl=c, fapl=a))


def digest(values):
    return zlib.crc32(np.asarray(values).astype("<i8").tobytes())


def fill(f, ordered, many):
    want = {"Ints": {}, "Texts": {}, "Links": {}}

    def ints(name, shape, dtype="<i4", written=None, **options):
        data = (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 101 - (0 if "u" in dtype else 50)).astype(dtype)
        d = f.create_dataset(name, shape, dtype, track_times=False, **options)
        whole = np.full(shape, options.get("fillvalue", 0), dtype)
        for part in [...] if written is None else written:
            d[part] = whole[part] = data[part]
        want["Ints"][name] = digest(whole)
        return d

    def dcpl(layout=None, early=False, edges=False):
        p = h5p.create(h5p.DATASET_CREATE)
        if layout is not None:
            p.set_layout(layout)
        if early:
            p.set_alloc_time(h5d.ALLOC_TIME_EARLY)
        if edges:
            p.set_chunk((8,))
            call("H5Pset_chunk_opts", p, 2)
        return p

    packed = dict(compression="gzip", shuffle=True, fletcher32=True)
    for t in "i1 u1 >i2 <u2 >u4 <i8 >i8 <f4 >f8".split():
        ints("type " + t, (60,), t)
    ints("scalar", ())
    ints("empty", (0,))
    ints("compact", (9,), dcpl=dcpl(h5d.COMPACT))
    ints("unwritten", (9,), written=[], fillvalue=7)
    ints("single", (20,), chunks=(20,))
    ints("single packed", (21,), "u1", chunks=(21,), **packed)
    ints("implicit", (5, 7), chunks=(2, 3), maxshape=(8, 12), dcpl=dcpl(early=True))
    ints("fixed", (5, 7, 3), chunks=(2, 3, 2), maxshape=(9, 12, 3), **packed)
    ints("fixed paged", (3000,), chunks=(1,), written=[np.s_[5:9], np.s_[2990:]], fillvalue=-3)
    ints("extensible", (600,), chunks=(1,), maxshape=(None,), written=[np.s_[:30], np.s_[230:260], np.s_[590:]])
    ints("extensible second", (5, 9), chunks=(2, 2), maxshape=(8, None), **packed)
    ints("tree", (7, 7), chunks=(1, 1), maxshape=(None, None))
    ints("tree packed", (5, 7), chunks=(2, 3), maxshape=(None, None), **packed)
    if not f.libver[0] == "earliest":
        ints("extensible paged", (140000,), "i1", chunks=(1,), maxshape=(None,), written=[np.s_[133000:133009]], fillvalue=1)
        ints("raw edges", (21,), chunks=(8,), dcpl=dcpl(edges=True), compression="gzip")
    d = ints("masked", (8,), chunks=(4,), compression="gzip")
    d.id.write_direct_chunk((4,), d[4:].tobytes(), filter_mask=1)
    if LARGE:
        ints("large", (300000,), chunks=(2,), maxshape=(None,), **packed)
        ints("large tree", (400, 400), chunks=(1, 2), maxshape=(None, None))

    f["committed"] = np.dtype(">i2")
    f.create_dataset("of committed", data=[1, -2], dtype=f["committed"])
    want["Ints"]["of committed"] = digest([1, -2])
    f["fixed text"], f["variable text"] = np.bytes_("a%d.h5"), "b%d.h5"
    f["a/b/soft"], f["a/relative"] = h5py.SoftLink("/fixed text"), h5py.SoftLink("b/soft")
    f["a/b/.."], f["loop"] = f["a"], h5py.SoftLink("/loop")
    want["Texts"].update({"fixed text": "a%d.h5", "variable text": "b%d.h5", "/a/b/../relative": "a%d.h5"})

    record = np.array((3, b"mesh", [4, 5], (6,), 1, -7), [
        ("count", "<i4"), ("name", "S9"), ("pair", ">i2", (2,)), ("inner", [("x", "u1")]),
        ("choice", h5py.enum_dtype({"no": 0, "yes": 1})), ("last", "<i8")])
    for name, count in ("committed", 2), ("a", 40):
        f[name].attrs["record"] = record
        f[name].attrs.create("typed", [8, 9], dtype=f["committed"])
        f[name].attrs["huge"] = np.arange(1200) % 3
        want["Ints"].update({name + "@typed": digest([8, 9]), name + "@huge": digest(np.arange(1200) % 3)})
        for member in "count", "pair", "choice", "last":
            want["Ints"][f"{name}@record@{member}"] = digest(record[member])
        want["Ints"][name + "@record@inner@x"] = digest(6)
        want["Texts"][name + "@record@name"] = "mesh"
        for i in range(count):
            f[name].attrs[f"n{i}"] = i
            want["Ints"][f"{name}@n{i}"] = digest(i)

    p = h5p.create(h5p.GROUP_CREATE)
    groups = {"many": (f.create_group("many", track_order=ordered), many)}
    if f.libver[0] != "earliest":
        call("H5Pset_deflate", p, 6)
        groups["deflated"] = h5py.Group(h5g.create(f.id, b"deflated", gcpl=p)), 60
    for name, (group, count) in groups.items():
        names = [f"link {i}" for i in range(count)] + ["long" * 1500]
        if count > 100:  # enough bytes for nested indirect blocks
            names += [f"{i}" + "x" * 3900 for i in range(150)]
        for link in names:
            group[link] = f["scalar"]
        for link in names[3:20]:
            del group[link]
        want["Links"][name] = names[:3] + names[20:]
    return want


VARIANTS = {
    (1, 10): {
        "old": {}, "deep": dict(istore=True, userblock=512), "narrow": dict(sizes=(4, 4)),
        "latest": dict(latest=True), "shared": dict(shared=True, ordered=True)},
    (1, 14): {"paged": dict(latest=True, paged=True, ordered=True, userblock=4096), "mixed": dict(sizes=(4, 8), latest=True, shared=True)},
    (2, 2): {"latest": dict(latest=True), "mixed": dict(sizes=(8, 4))},
}
variants = VARIANTS[h5py.version.hdf5_version_tuple[:2]]
archive = tarfile.open(f"hdf5-{h5py.version.hdf5_version}.tar.bz2", "w:bz2")
with archive, tempfile.TemporaryDirectory() as scratch:
    os.chdir(scratch)
    for name, options in variants.items():
        with create(name + ".h5", **options) as f:
            many = 20000 if LARGE else 1200 if name == "latest" and h5py.version.hdf5_version < "2" else 60
            json.dump(fill(f, options.get("ordered", False), many), open(name + ".json", "w"))
    for name, latest in ("small-old", False), ("small-latest", True):
        with create(name + ".h5", latest=latest) as f:
            for dataset in "density", "energy", "pressure":
                f[dataset] = np.arange(8)
        json.dump({"Ints": {"energy": digest(range(8))}}, open(name + ".json", "w"))
    for name in sorted(os.listdir()):
        archive.add(name)
