// Package unread recognises the formats that name or imply further files, and that
// have no reader here. A set with such a file must not be called complete.
//
// A wrong guess costs the user an option, and a missed one costs data. So a name
// that belongs to one format is enough, and a common name needs its contents too.
package unread

import (
	"bytes"
	"path"
	"regexp"
	"strings"

	"haul/fileset/internal/hdf5"
	"haul/fileset/internal/text"
)

// Kind is what a file was recognised as. It is zero for a file that stands alone.
type Kind struct {
	// What completes "it is", as in "an EnSight case file".
	What string
	// Pieces has a Count if the file is one of several that together need no other.
	Pieces Pieces
}

// File is the input of Recognise.
type File struct {
	Name string
	// Head is its first few thousand bytes.
	Head []byte
	// HDF5 is nil for any other file.
	HDF5 *hdf5.File
}

// Markers are the files by which a directory is known to be one data set.
var Markers = []string{"Header", "md.idx", "zarr.json", ".zgroup", ".zarray", "index.xml", "system/controlDict", ".metadata"}

// byName has whole names, and extensions in lower case.
var byName = map[string]string{
	".case": "an EnSight case file", ".encas": "an EnSight case file", ".sos": "an EnSight server-of-servers file",
	".bov":     "a BOV header",
	".nek5000": "a Nek5000 metadata file", ".nek3d": "a Nek5000 metadata file", ".nek2d": "a Nek5000 metadata file",
	".hierarchy": "an Enzo hierarchy", ".boundary": "an Enzo boundary file",
	".foam": "an OpenFOAM case", ".openfoam": "an OpenFOAM case", "controlDict": "an OpenFOAM case",
	".p3d": "a PLOT3D file", ".vp3d": "a PLOT3D metadata file",
	".pmd": "an openPMD series", ".opmd": "an openPMD series",
	".bp": "an ADIOS file", "md.idx": "the index of an ADIOS2 directory",
	"zarr.json": "part of a Zarr store", ".zgroup": "part of a Zarr store", ".zarray": "part of a Zarr store", ".zmetadata": "part of a Zarr store",
	".nhdr": "a detached NRRD header", ".mhd": "a MetaImage header", ".hdr": "an Analyze, NIfTI or ENVI header",
	".vrt": "a GDAL virtual data set", ".ncml": "an NcML aggregation", ".shp": "a shapefile",
	".pvtk": "a partitioned legacy VTK file", ".pfmetadata": "ParFlow metadata", ".lata": "a LATA master file",
	".mili": "a Mili database", "d3plot": "the first of an LS-DYNA family", ".d3plot": "the first of an LS-DYNA family",
	".spcth": "a CTH SpyPlot file", ".spcth-timeseries": "a CTH SpyPlot series",
	"Header": "the header of an AMReX checkpoint or of particles",
}

// byText recognises a text by its start, whatever its name. Each mark is searched for before its pattern, for speed.
var byText = []struct {
	mark    string
	pattern *regexp.Regexp
	what    string
}{
	{"FORMAT", regexp.MustCompile(`(?im)^\s*type:\s*(ensight|master_server)`), byName[".case"]},
	{"DATA_FILE", regexp.MustCompile(`(?m)^\s*DATA_FILE\s*:`), byName[".bov"]},
	{"filetemplate", regexp.MustCompile(`(?m)^\s*filetemplate\s*:`), byName[".nek5000"]},
	{"InitialCycleNumber", regexp.MustCompile(`(?m)^InitialCycleNumber\s*=`), "an Enzo parameter file"},
	{"<Uintah_", regexp.MustCompile(`<Uintah_(DataArchive|timestep|Output)`), "part of a Uintah archive"},
	{"FabOnDisk:", regexp.MustCompile(`(?m)^FabOnDisk: `), "the header of an AMReX MultiFab"},
	{"ncpu ", regexp.MustCompile(`^ncpu\s*=\s*\d+\s+ndim\s*=`), "the description of a RAMSES output"},
	{"fromfile", regexp.MustCompile(`^gmvinput`), "a GMV file with parts in other files"},
	{`"weight_map"`, regexp.MustCompile(`^\s*\{`), "the index of a model's shards"},
	{"filename_template", regexp.MustCompile(`^\(version\)`), "an IDX header"},
	{"torch.distributed.checkpoint", regexp.MustCompile(`^.[\x02-\x05]`), "the metadata of a PyTorch checkpoint"},
	{"subfile_count", regexp.MustCompile(`^stripe_size=`), "the configuration of HDF5's subfiling"},
	{"<VTKFile", regexp.MustCompile(`<VTKFile[^>]*\stype\s*=\s*["'](P[A-Z]|vtk[A-Z])`), "a parallel or composite VTK file of an unknown type"},
}

// Recognise returns the kind of a file that none of the readers has claimed.
func Recognise(file File) (Kind, error) {
	if pieces := exodusPieces(file); pieces.Count > 1 {
		return Kind{"one piece of an Exodus or Nemesis mesh", pieces}, nil
	}
	if file.HDF5 != nil {
		return recogniseHDF5(file)
	}
	if what := named(file.Name); what != "" {
		return Kind{What: what}, nil
	}
	if kind := recogniseBinary(file); kind.What != "" {
		return kind, nil
	}
	head := text.Append(nil, file.Head)
	for _, sign := range byText {
		if bytes.Contains(head, []byte(sign.mark)) && sign.pattern.Match(head) {
			return Kind{What: sign.what}, nil
		}
	}
	return Kind{}, nil
}

func named(name string) string {
	if what := byName[name]; what != "" {
		return what
	}
	return byName[strings.ToLower(path.Ext(name))]
}

// MayBeEmpty reports whether a file of this name stands for a data set without holding anything.
func MayBeEmpty(name string) bool { return named(name) == byName[".foam"] }
