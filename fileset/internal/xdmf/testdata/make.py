#!/usr/bin/env python3
"""Writes sets.tar.gz: sets, and beside each root ROOT.expected, which holds the
name of the format and then one line "PIECE NAME" for each member (-1 is format.Auto).

Run it in this directory with conda-forge's meshio (5.3.5) and h5py.
"""
import os
import subprocess
import tempfile

import meshio
import numpy


def expect(root, names):
    with open(root + ".expected", "w") as f:
        print("xdmf", file=f)
        for name in names:
            assert os.path.exists(name), name
            print(-1, name, file=f)


archive = os.path.abspath("sets.tar.gz")
with tempfile.TemporaryDirectory() as top:
    os.chdir(top)
    points, cells = numpy.eye(3), [("triangle", numpy.array([[0, 1, 2]]))]
    mesh = meshio.Mesh(points, cells, point_data={"u": numpy.ones(3, "float32")})
    for form, names in [("HDF", ["HDF.h5"]), ("XML", []), ("Binary", [f"Binary{n}.bin" for n in range(3)])]:
        meshio.xdmf.write(form + ".xdmf", mesh, data_format=form)
        expect(form + ".xdmf", names)
    with meshio.xdmf.TimeSeriesWriter("steps.xmf") as writer:
        writer.write_points_cells(points, cells)
        for step in range(2):
            writer.write_data(step, point_data={"u": numpy.ones(3)})
    expect("steps.xmf", ["steps.h5"])
    subprocess.run(["tar", "--sort=name", "--mtime=@0", "-czf", archive, "."], check=True)
