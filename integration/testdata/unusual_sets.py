"""Usage: unusual_sets.py samrai|sound|unfollowed|counting DIR

Writes a list of two SAMRAI dumps, or sound HDF5 roots with unusual structures that each
name member.h5, or files that name others in ways that haul cannot follow, or tiny roots
that count millions of absent members.
"""
import ctypes
import os
import sys

import h5py
import numpy
from h5py import h5d, h5f, h5p, h5s, h5t

library = ctypes.CDLL(next(line.split()[-1] for line in open("/proc/self/maps") if "libhdf5" in line and "_hl" not in line))
hid = ctypes.c_int64


def summary(name, clusters):
    with h5py.File(name, "w") as file:
        file["BASIC_INFO/VDR_version_number"] = numpy.array([2], ">f4")
        file["BASIC_INFO/number_file_clusters"] = numpy.array([clusters], ">i4")


def samrai():
    with open("dumps.visit", "w") as dumps:
        for step in ("visit_dump.00000", "visit_dump.00010"):
            os.mkdir(step)
            for cluster in range(3):
                with h5py.File(f"{step}/processor_cluster.{cluster:05}.samrai", "w") as file:
                    file[f"processor.{cluster:05}/level.00000/patch.00000/u"] = [1.0, cluster]
            summary(f"{step}/summary.samrai", 3)
            print(f"{step}/summary.samrai", file=dumps)


def linking(name, latest=True, user_block=0, cache_image=False):
    class ImageConfig(ctypes.Structure):
        _fields_ = [("version", ctypes.c_int), ("generate", ctypes.c_bool), ("resize", ctypes.c_bool), ("age", ctypes.c_int)]

    creation, access = h5p.create(h5p.FILE_CREATE), h5p.create(h5p.FILE_ACCESS)
    creation.set_userblock(user_block)
    access.set_libver_bounds(h5f.LIBVER_LATEST if latest else h5f.LIBVER_EARLIEST, h5f.LIBVER_LATEST)
    if cache_image:
        assert library.H5Pset_mdc_image_config(hid(access.id), ctypes.byref(ImageConfig(1, True, False, -1))) >= 0
    file = h5py.File(h5f.create(name.encode(), fcpl=creation, fapl=access))
    for group in range(20):
        file[f"group{group}/values"] = [group]
    file["group7/link"] = h5py.ExternalLink("member.h5", "values")
    return file


def member():
    with h5py.File("member.h5", "w", userblock_size=1024) as file:
        file["values"] = [1]


def sound():
    member()
    linking("image.h5", cache_image=True).close()
    linking("image-in-user-block.h5", cache_image=True, user_block=1024).close()
    with linking("setting.h5", latest=False) as file:
        file["file_pattern"] = "*.dat"
        file["BASIC_INFO"] = h5py.SoftLink("/BASIC_INFO")
        file.create_group("Header").attrs["NumFilesPerSnapshot"] = "several"
    with linking("index.h5") as file:
        file["blueprint_index/mesh/state/number_of_domains"] = 1
    with linking("group.h5") as file:
        file["file_pattern/suffix"], file["number_of_files"] = "dat", 3
    with linking("blueprint.h5") as file:
        file["file_pattern"], file["number_of_files"] = "blueprint.h5", 1


def unfollowed():
    class LinkClass(ctypes.Structure):
        _fields_ = [("version", ctypes.c_int), ("id", ctypes.c_int)] + [
            (name, ctypes.c_void_p) for name in ("comment", "create", "move", "copy", "traverse", "delete", "query")]

    member()
    traverse = ctypes.CFUNCTYPE(hid)(lambda: -1)
    assert library.H5Lregister(ctypes.byref(LinkClass(1, 70, traverse=ctypes.cast(traverse, ctypes.c_void_p)))) >= 0
    with linking("own-link.h5") as file:
        assert library.H5Lcreate_ud(hid(file.id.id), b"a", 70, b"abc", ctypes.c_size_t(3), hid(0), hid(0)) >= 0
    with h5py.File("out.16.03", "w") as file:
        file["num_dim"] = [0, 0, 0]
    for piece in range(2):
        with h5py.File(f"snap.{piece}.hdf5", "w") as file:
            file.create_group("Header").attrs["NumFilesPerSnapshot"] = 2


def counting():
    count = 7_999_999
    summary("summary.samrai", count)
    with h5py.File("blocks.h5", "w") as file:
        space, creation = h5s.create_simple((count,), (h5s.UNLIMITED,)), h5p.create(h5p.DATASET_CREATE)
        space.select_hyperslab((0,), (h5s.UNLIMITED,), (1,), (1,))
        creation.set_virtual(space, b"block%b.h5", b"values", h5s.create_simple((1,)))
        h5d.create(file.id, b"all", h5t.NATIVE_INT32, space, dcpl=creation)
    with h5py.File("master.silo", "w") as file:
        file[".silo/scheme"] = numpy.frombuffer(b"|domain%07d.silo|n\0", "u1")
        file["mesh"] = numpy.dtype("i4")
        file["mesh"].attrs["silo_type"] = 520
        file["mesh"].attrs["silo"] = numpy.array((count, b"/.silo/scheme"), [("nblocks", "i4"), ("file_ns_name", "S16")])


os.chdir(sys.argv[2])
{action.__name__: action for action in (samrai, sound, unfollowed, counting)}[sys.argv[1]]()
