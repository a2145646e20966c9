#!/usr/bin/env python3
"""Writes sets.tar.gz: sets, and beside each root ROOT.expected, which holds the
name of the format and then one line "PIECE NAME" for each member.

Run it in this directory with conda-forge's conduit (0.9.5, HDF5 1.14.3) and numpy.
The Sidre sets are not Axom's own: Conduit writes the entries that
IOManager::createRootFile writes.
"""
import os
import subprocess
import tempfile

import conduit
import conduit.blueprint
import conduit.relay.io as io
import conduit.relay.io.blueprint
import numpy

TEXT = ["json", "conduit_json", "conduit_base64_json", "yaml"]


def expect(root, kind, names, sidecars=False):
    with open(root + ".expected", "w") as f:
        print(kind, file=f)
        for piece, name in enumerate(names):
            assert os.path.exists(os.path.join(os.path.dirname(root), name)), name
            print(piece, name, file=f)
            if sidecars:
                print(piece, name + "_json", file=f)


def encoding(protocol):
    return {"hdf5": "hdf5", "yaml": "yaml", "conduit_bin": "bin"}.get(protocol, "json")


def save(path, protocol, domains, **options):
    mesh, opts = conduit.Node(), conduit.Node()
    for d in range(domains):
        domain = mesh.append()
        conduit.blueprint.mesh.examples.basic("uniform", 2, 2, 0, domain)
        domain["state/domain_id"] = d
        domain["state/cycle"] = 5
    for key, value in options.items():
        opts[key] = value
    io.blueprint.save_mesh(mesh, path, protocol, opts)


def blueprint(protocol):
    kind, pairs = "blueprint-" + encoding(protocol), protocol == "conduit_bin"
    save("each", protocol, 3)
    names = [f"each.cycle_000005/domain_{d:06}.{protocol}" for d in range(3)]
    expect("each.cycle_000005.root", kind, names, pairs)
    if pairs:  # Conduit cannot add a domain to a conduit_bin file.
        return
    save("fewer", protocol, 5, number_of_files=2, suffix="none", mesh_name="m")
    expect("fewer.root", kind, [f"fewer/file_{n:06}.{protocol}" for n in range(2)])
    save("solo", protocol, 1, suffix="none")
    expect("solo.root", kind, [])
    os.mkdir("out")
    save("out/all", protocol, 3, suffix="none", file_style="root_only")
    expect("out/all.root", kind, [])
    save("out/one", protocol, 1, suffix="none", file_style="multi_file")
    expect("out/one.root", kind, [f"one/domain_000000.{protocol}"])


def member(name, protocol):
    node = conduit.Node()
    node["values"] = numpy.arange(4.0)
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    io.save(node, name, protocol)


def meshes(protocol):
    """Two meshes with patterns of their own, and no keys of the older scheme."""
    root = conduit.Node()
    root["blueprint_index/a/state/partition_pattern"] = "a{file:03d}.json:/d{domain}"
    root["blueprint_index/a/state/partition_map/file"] = numpy.array([0, 0, 1], "int32")
    root["blueprint_index/a/state/partition_map/domain"] = numpy.arange(3)
    root["blueprint_index/b/state/partition_pattern"] = "b{rank}_{domain:02}.json"
    root["blueprint_index/b/state/partition_map/rank"] = numpy.array([300], "uint16")
    root["blueprint_index/b/state/partition_map/domain"] = numpy.array([2])
    root["protocol/name"] = "json"
    names = ["a000.json", "a001.json", "b300_02.json"]
    for name in names:
        member(name, "json")
    io.save(root, "meshes.root", protocol)
    expect("meshes.root", "blueprint-" + encoding(protocol), names)


def sidre(protocol, root_protocol, member_protocol):
    pattern = "s/s_%07d.hdf5" if protocol == "sidre_hdf5" else f"{protocol}_%07d.{protocol}"
    root = conduit.Node()
    root["number_of_files"] = 2
    root["file_pattern"] = pattern
    root["number_of_trees"] = 4
    root["tree_pattern"] = "datagroup_%07d"
    root["protocol/name"] = protocol
    root["protocol/version"] = "0.0"
    io.save(root, protocol + ".root", root_protocol)
    names = [pattern % n for n in range(2)]
    for name in names:
        member(name, member_protocol)
    expect(protocol + ".root", "sidre-" + encoding(root_protocol), names, protocol == "conduit_bin")


archive = os.path.abspath("sets.tar.gz")
with tempfile.TemporaryDirectory() as top:
    for protocol in ["hdf5", "conduit_bin"] + TEXT:
        os.mkdir(f"{top}/{protocol}")
        os.chdir(f"{top}/{protocol}")
        blueprint(protocol)
        meshes(protocol)
    os.mkdir(f"{top}/sidre")
    os.chdir(f"{top}/sidre")
    sidre("sidre_hdf5", "hdf5", "hdf5")
    sidre("conduit_hdf5", "hdf5", "hdf5")
    sidre("sidre_json", "json", "json")
    sidre("json", "json", "json")
    sidre("conduit_bin", "json", "conduit_bin")
    sidre("sidre_conduit_json", "conduit_json", "conduit_json")
    sidre("conduit_json", "conduit_json", "conduit_json")
    subprocess.run(["tar", "-C", top, "--sort=name", "--mtime=@0", "-czf", archive, "."], check=True)
