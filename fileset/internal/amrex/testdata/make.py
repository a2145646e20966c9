#!/usr/bin/env python3
"""Writes sets.tar.gz: plotfiles in each version of the MultiFab header, with one
and two levels and with particles. A set is its whole directory, so there are no lists.

Run it in this directory with conda-forge's pyamrex (26.10).
"""
import os
import subprocess
import tempfile

import amrex.space3d as amr


def level(n):
    box = amr.Box(amr.IntVect(0, 0, 0), amr.IntVect(n - 1, n - 1, n - 1))
    geometry = amr.Geometry(box, amr.RealBox(0, 0, 0, 1, 1, 1), 0, [0, 0, 0])
    boxes = amr.BoxArray(box)
    boxes.max_size(n // 2)
    owners = amr.DistributionMapping(boxes)
    data = amr.MultiFab(boxes, owners, 2, 1)
    data.set_val(1.5)
    return geometry, boxes, owners, data


def plot(name, levels):
    geometry, boxes, owners, data = level(4)
    names = amr.Vector_string(["density", "x velocity"])
    if levels == 1:
        amr.write_single_level_plotfile(name, data, names, geometry, 0.5, 3)
    else:
        fine, _, _, fine_data = level(8)
        amr.write_multi_level_plotfile(
            name, [data, fine_data], names, [geometry, fine], 0.5, [3, 6], [amr.IntVect(2, 2, 2)])
    for species, count in [("tracers", 5), ("none", 0)]:
        particles = amr.ParticleContainer_2_1_3_1_default(geometry, owners, boxes)
        if count:
            particles.init_random(count, 1, amr.ParticleInitType_2_1_3_1(), False, geometry.prob_domain)
        particles.write_plotfile(name, species)


archive = os.path.abspath("sets.tar.gz")
with tempfile.TemporaryDirectory() as top:
    os.chdir(top)
    for name, levels, options in [
        ("one", 1, ["vismf.headerversion=1"]),
        ("two", 2, ["vismf.headerversion=1"]),
        ("v2", 1, ["vismf.headerversion=2"]),
        ("v3", 2, ["vismf.headerversion=3"]),
        ("v4", 1, ["vismf.headerversion=4"]),
        ("single", 1, ["vismf.headerversion=1", "fab.format=NATIVE_32"]),
    ]:
        amr.initialize(["amrex.verbose=0"] + options)
        plot(name, levels)
        amr.finalize()
    subprocess.run(["tar", "--sort=name", "--mtime=@0", "-czf", archive, "."], check=True)
