// Package samrai reads the summary of a dump by SAMRAI's VisItDataWriter.
//
// The summary counts the clusters of processors, and each cluster writes one file
// beside it, even if it has no patch. The names are fixed, in the writer and in VisIt.
package samrai

import (
	"errors"
	"fmt"

	"haul/fileset/internal/format"
	"haul/fileset/internal/hdf5"
)

const (
	countPath   = "BASIC_INFO/number_file_clusters"
	versionPath = "BASIC_INFO/VDR_version_number"
)

// ReadHDF5 reads a summary, whatever its name.
func ReadHDF5(root *format.Root, file *hdf5.File) (format.Info, error) {
	info := format.Info{Format: "samrai"}
	count, err := countClusters(file.Root())
	if err != nil {
		return info, err
	}
	return info, root.Series(format.Series{End: count, Emit: root.Emit, Ref: func(n int64) format.Ref {
		return format.Ref{Name: fmt.Sprintf("processor_cluster.%05d.samrai", n), Piece: int(n)}
	}})
}

func countClusters(top hdf5.Object) (int64, error) {
	dataset, found, err := top.Lookup(countPath)
	if errors.Is(err, format.ErrUnsupported) { // the path leads into another file, or in a circle, as no summary's does
		return 0, format.ErrOther
	}
	if err != nil {
		return 0, err
	}
	if !found {
		return 0, explainNoCount(top)
	}
	value, err := dataset.Read()
	if err != nil {
		return 0, err
	}
	count, err := value.Int()
	if err != nil {
		return 0, err
	}
	if count == 0 {
		return 0, format.Bad("it counts no file clusters")
	}
	return count, format.CheckCount(count, "file clusters")
}

// explainNoCount tells a summary of an unknown version from any other HDF5 file.
func explainNoCount(top hdf5.Object) error {
	_, isSummary, err := top.Lookup(versionPath)
	switch {
	case err != nil:
		return err
	case isSummary:
		return format.Unsupported("it is a SAMRAI summary without %s", countPath)
	}
	return format.ErrOther
}
