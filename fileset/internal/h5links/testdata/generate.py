"""Writes sets-VERSION.tar.bz2: a directory for each set, with want.json for what its root was told to name.

Run once with each of h5py 3.7.0 on HDF5 1.10.8 (Debian 12), and h5py 3.16.0 on
HDF5 1.14.6 and 2.2.0 (conda-forge).
"""
import ctypes, glob, json, os, tarfile, tempfile
import h5py, numpy as np
from h5py import h5d, h5f, h5p, h5s, h5t

lib = ctypes.CDLL(next(l.split()[-1] for l in open("/proc/self/maps") if "libhdf5" in l and "_hl" not in l))
AUTO, ALWAYS, EXISTING, OPTIONAL = -1, -2, 1, 2


def ref(name, piece=AUTO, **more):
    if name.startswith("/"):
        more["Fallbacks"] = [os.path.basename(name)]
    return dict(Name=name, Piece=piece, **more)


def want(kind, refs, root="root.h5", matters=False):
    return {"Root": root, "Info": {"Format": kind, "NameMatters": matters}, "Refs": refs}


def plain(libver):
    with h5py.File("root.h5", "w", libver=libver) as f:
        for name in "density", "energy", "pressure":
            f[name] = np.arange(8)
    return want("hdf5", None)


def links(libver):
    with h5py.File("root.h5", "w", libver=libver, userblock_size=1024) as f:
        g = f.create_group("b", track_order=True)
        for i in reversed(range(31)):
            g[f"rank{i}"] = h5py.ExternalLink(f"d/{i}.h5", "/")
        del g["rank30"]
        for i in 10, 2:
            f[f"a{i}/x"] = h5py.ExternalLink(f"/data/100% é{i}.h5", "/x")
        f["b/up"], f["again"], f["soft"] = f["/"], f["a2"], h5py.SoftLink("/b")
        f["c"] = h5py.ExternalLink("root.h5", "/b")
    names = ["/data/100% é2.h5", "/data/100% é10.h5"] + [f"d/{i}.h5" for i in range(30)] + ["root.h5"]
    return want("hdf5-extlink", [ref(n) for n in names], matters=True)


def space(size, *slabs, limit=None):
    s = h5s.create_simple((size,), (limit or size,))
    for i, (start, count, stride, block) in enumerate(slabs):
        s.select_hyperslab((start,), (count,), (stride,), (block,), h5s.SELECT_OR if i else h5s.SELECT_SET)
    return s


def virtual(f, name, whole, mappings):
    p = h5p.create(h5p.DATASET_CREATE)
    p.set_layout(h5d.VIRTUAL)
    for target, file, dataset, source in mappings:
        p.set_virtual(target, file.encode(), dataset.encode(), source)
    h5d.create(f.id, name.encode(), h5t.STD_I32LE, whole, dcpl=p)


def vds(libver):
    none = space(99), space(4)
    for s in none:
        s.select_none()
    with h5py.File("root.h5", "w", libver=libver) as f:
        virtual(f, "empty", space(4), [])
        virtual(f, "v", space(99), [
            (space(99, (0, 1, 1, 4)), "a long name.h5", "a long dataset", space(4)),
            (space(99, (4, 2, 3, 2)), "100%%b.h5", "a long dataset", space(9, (0, 4, 2, 1))),
            (space(99, (20, 1, 1, 1), (30, 1, 1, 3)), "a long name.h5", "y", space(9, (0, 1, 1, 3), (7, 1, 1, 1))),
            (space(99, (40, 1, 1, 4)), ".", "local", space(4)),
            (none[0], "none.h5", "x", none[1]),
            (space(99, (50, 1, 1, 4)), "/data/far.h5", "x", space(1 << 40, (1 << 35, 1, 1, 4)) if libver == "latest" else space(4)),
        ])
    return want("hdf5-vds", [ref(n) for n in ("a long name.h5", "100%b.h5", "a long name.h5", "none.h5", "/data/far.h5")])


def blocks(libver):
    def repeated(f, name, size, pattern, dataset="x"):
        target = space(size, (2, h5s.UNLIMITED, 10, 4), limit=h5s.UNLIMITED)
        virtual(f, name, space(size, limit=h5s.UNLIMITED), [(target, pattern, dataset, space(4))])

    for name in [f"a{i}.h5" for i in range(12)] + "a012.h5 a99.txt b0 gap0 gap3 r0/p0 r1/p1 r2/other n07 n17".split():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        open(name, "w").write("x")
    with h5py.File("root.h5", "w", libver=libver) as f:
        for i, (size, pattern) in enumerate([
            (0, "a%b.h5"), (0, "a%b.h5"), (26, "b%b"), (0, "gap%b"), (0, "r%b/p%b"), (0, "/data/n%b7"), (0, "later/%b"),
        ]):
            repeated(f, f"v{i}", size, pattern)
        repeated(f, "w", 0, "one.h5", "x%b")
    counts = ("a{0}.h5", 12), ("b{0}", 3), ("gap{0}", 1), ("r{0}/p{0}", 2), ("/data/n{0}7", 2)
    refs = [ref(name.format(i), i) for name, count in counts for i in range(count)]
    return want("hdf5-vds", refs + [ref("later/0", 0, Need=OPTIONAL), ref("one.h5")])


def raw(libver):
    with h5py.File("root.h5", "w", libver=libver) as f:
        f.create_dataset("a", (10,), "i4", external=[("a.raw", 8, 16), ("b.raw", 0, 100), ("unused.raw", 0, 8)])[:] = 1
        f.create_dataset("b", (3, 2), "f8", external=[("a.raw", 100, h5f.UNLIMITED)])[:] = 1
    assert os.path.getsize("a.raw") == 148 and os.path.getsize("b.raw") == 24
    return want("hdf5-external-raw", [ref("a.raw", Length=24, Opaque=True), ref("b.raw", Length=24, Opaque=True),
                                      ref("unused.raw", Need=OPTIONAL, Opaque=True), ref("a.raw", Length=148, Opaque=True)])


def spread(f):
    f["data"] = np.zeros(1500)
    f["late/link"] = h5py.ExternalLink("linked.h5", "/")
    virtual(f, "v", space(4), [(space(4), "source.h5", "x", space(4))])
    return [ref("linked.h5"), ref("source.h5")]


def family(template, size=1024, **options):
    def write(libver):
        with h5py.File(template, "w", libver=libver, driver="family", memb_size=size, **options) as f:
            inner = spread(f)
        names = [template % i for i in range(len(os.listdir()))]
        refs = [ref(n, i, Length=os.path.getsize(n), Opaque=True) for i, n in enumerate(names)][1:]
        return want("hdf5-family" if refs else "hdf5-extlink", refs + inner, names[0], bool(refs))
    return write


def multi(suffixes):
    def write(libver):
        a = h5p.create(h5p.FILE_ACCESS)
        a.set_libver_bounds(h5f.LIBVER_LATEST if libver == "latest" else h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
        if suffixes == "mr":
            lib.H5Pset_fapl_split(ctypes.c_int64(a.id), b"-m.h5", ctypes.c_int64(0), b"-r.h5", ctypes.c_int64(0))
        else:
            lib.H5Pset_fapl_multi(ctypes.c_int64(a.id), None, None, None, None, 0)
        with h5py.File(h5f.create(b"x", fapl=a)) as f:
            inner = spread(f)
        names = [f"x-{s}.h5" for s in suffixes]
        refs = [ref(n, ALWAYS, Length=os.path.getsize(n), Need=0 if os.path.getsize(n) else EXISTING, Opaque=True) for n in names]
        return want("hdf5-multi", refs[1:] + inner, names[0], True)
    return write


SETS = dict(plain=plain, links=links, vds=vds, blocks=blocks, raw=raw, family=family("run0_%05d.h5"), unpadded=family("f%d.h5"),
            inner=family("f10%d_v0.h5"), whole=family("f%d.h5", 1 << 20), spaces=family("f%3d.h5", 2048),
            split=multi("mr"), multi=multi("sbrglo"))
if h5py.version.hdf5_version >= "2":  # Earlier libraries fail to write this.
    SETS["userblock"] = family("f%d.h5", 2048, userblock_size=512)
archive = tarfile.open(f"sets-{h5py.version.hdf5_version}.tar.bz2", "w:bz2")
with archive, tempfile.TemporaryDirectory() as scratch:
    for name, write in SETS.items():
        for libver in "earliest", "latest":
            os.mkdir(f"{scratch}/{name}-{libver}")
            os.chdir(f"{scratch}/{name}-{libver}")
            wanted = write(libver)
            json.dump(wanted, open("want.json", "w"))
    os.chdir(scratch)
    for name in filter(os.path.isfile, sorted(glob.glob("**", recursive=True))):
        archive.add(name)
