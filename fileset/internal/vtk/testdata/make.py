#!/usr/bin/env python3
"""Writes sets.tar.gz: sets, and beside each root ROOT.expected, which holds the
name of the format and then one line "PIECE NAME" for each member (-1 is format.Auto).

Run it in this directory with conda-forge's vtk-base (9.3.1). VTK has no
writer for .pvd and .series, which are ParaView's; the tests write those.
"""
import os
import subprocess
import tempfile

from vtkmodules import vtkCommonDataModel as model
from vtkmodules import vtkIOParallelXML as parallel
from vtkmodules import vtkIOXML as xml
from vtkmodules.vtkFiltersCore import vtkAppendFilter
from vtkmodules.vtkFiltersSources import vtkSphereSource
from vtkmodules.vtkImagingCore import vtkRTAnalyticSource


def write(writer, root, names):
    writer.SetFileName(root)
    assert writer.Write()
    with open(root + ".expected", "w") as f:
        print("vtk-" + root.split(".")[-1], file=f)
        for name in names:
            assert os.path.exists(name), name
            print(-1, name, file=f)


def pieces(writer, source, base, ext, subdirectory=False):
    writer.SetInputConnection(source.GetOutputPort())
    writer.SetNumberOfPieces(3)
    writer.SetEndPiece(2)
    writer.SetUseSubdirectory(subdirectory)
    writer.EncodeAppendedDataOff()
    folder = base + "/" if subdirectory else ""
    write(writer, f"{base}.p{ext}", [f"{folder}{base}_{n}.{ext}" for n in range(3)])


def composite(writer, data, root, names):
    writer.SetInputData(data)
    writer.EncodeAppendedDataOff()
    write(writer, root, names)


archive = os.path.abspath("sets.tar.gz")
with tempfile.TemporaryDirectory() as top:
    os.chdir(top)
    sphere, cells, image = vtkSphereSource(), vtkAppendFilter(), vtkRTAnalyticSource()
    cells.SetInputConnection(sphere.GetOutputPort())
    image.SetWholeExtent(0, 3, 0, 3, 0, 3)
    pieces(parallel.vtkXMLPPolyDataWriter(), sphere, "poly", "vtp")
    pieces(parallel.vtkXMLPUnstructuredGridWriter(), cells, "two words", "vtu", True)
    pieces(parallel.vtkXMLPImageDataWriter(), image, "image", "vti")

    sphere.Update()
    poly = sphere.GetOutput()
    inner, blocks = model.vtkMultiBlockDataSet(), model.vtkMultiBlockDataSet()
    inner.SetBlock(0, poly)
    blocks.SetBlock(0, poly)
    blocks.SetBlock(1, None)
    blocks.SetBlock(2, inner)
    composite(xml.vtkXMLMultiBlockDataWriter(), blocks, "é&b.vtm", ["é&b/é&b_0.vtp", "é&b/é&b_2.vtp"])

    parts = model.vtkPartitionedDataSet()
    parts.SetPartition(0, poly)
    parts.SetPartition(1, poly)
    composite(parallel.vtkXMLPartitionedDataSetWriter(), parts, "p.vtpd", ["p/p_0.vtp", "p/p_1.vtp"])
    collection = model.vtkPartitionedDataSetCollection()
    collection.SetPartitionedDataSet(0, parts)
    writer = parallel.vtkXMLPartitionedDataSetCollectionWriter()
    composite(writer, collection, "c.vtpc", ["c/c_0_0.vtp", "c/c_0_1.vtp"])

    grid, amr = model.vtkUniformGrid(), model.vtkNonOverlappingAMR()
    grid.SetDimensions(2, 2, 2)
    amr.Initialize(1, [1])
    amr.SetDataSet(0, 0, grid)
    composite(xml.vtkXMLUniformGridAMRWriter(), amr, "amr.vthb", ["amr/amr_0.vti"])
    subprocess.run(["tar", "--sort=name", "--mtime=@0", "-czf", archive, "."], check=True)
