// Package vtk reads VTK's parallel and composite XML files, and ParaView's collections and series.
package vtk

import (
	"encoding/xml"
	"errors"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

// kind is a type of VTKFile that names others.
type kind struct {
	format string
	// attribute holds the names.
	attribute string
}

var kinds = map[string]kind{
	"Collection":                      {"vtk-pvd", "file"},
	"PUnstructuredGrid":               {"vtk-pvtu", "Source"},
	"PPolyData":                       {"vtk-pvtp", "Source"},
	"PImageData":                      {"vtk-pvti", "Source"},
	"PRectilinearGrid":                {"vtk-pvtr", "Source"},
	"PStructuredGrid":                 {"vtk-pvts", "Source"},
	"PTable":                          {"vtk-pvtt", "Source"},
	"PHyperTreeGrid":                  {"vtk-phtg", "Source"},
	"vtkMultiBlockDataSet":            {"vtk-vtm", "file"},
	"vtkMultiPieceDataSet":            {"vtk-vtm", "file"},
	"vtkMultiGroupDataSet":            {"vtk-vtm", "file"},
	"vtkHierarchicalDataSet":          {"vtk-vtm", "file"},
	"vtkHierarchicalBoxDataSet":       {"vtk-vthb", "file"},
	"vtkOverlappingAMR":               {"vtk-vthb", "file"},
	"vtkNonOverlappingAMR":            {"vtk-vthb", "file"},
	"vtkPartitionedDataSet":           {"vtk-vtpd", "file"},
	"vtkPartitionedDataSetCollection": {"vtk-vtpc", "file"},
}

// errAppended ends the reading where raw bytes may follow, which are not XML.
var errAppended = errors.New("appended data")

// Read reads an XML root or a JSON series.
func Read(root *format.Root) (format.Info, error) {
	doc := text.NewXML(root)
	top, err := doc.Top()
	if errors.Is(err, format.ErrBad) {
		return readNonXML(root, err)
	}
	typeName := text.Attribute(top, "type")
	kind, isRoot := kinds[typeName]
	if top.Name.Local != "VTKFile" || !isRoot {
		return format.Info{}, text.AsOtherFormat(err)
	}
	info := format.Info{Format: kind.format}
	emit, hasList := text.Emitter(root, &info), false
	var element func(xml.StartElement) error
	element = func(start xml.StartElement) error {
		// A block with no name is empty.
		if name := text.Attribute(start, kind.attribute); name != "" {
			if err := emit(format.Ref{Name: name, Piece: format.Auto}); err != nil {
				return err
			}
		}
		return doc.Content(element, nil)
	}
	err = doc.Content(func(start xml.StartElement) error {
		if start.Name.Local == "AppendedData" {
			return errAppended
		}
		hasList = hasList || start.Name.Local == typeName
		return element(start)
	}, nil)
	switch {
	case err != nil && !errors.Is(err, errAppended):
		return info, err
	case !hasList:
		return info, format.Unsupported("it has no %s element", typeName)
	}
	return info, nil
}

// readNonXML takes a file with no top element: a series, or a root that is damaged in its first tag.
func readNonXML(root *format.Root, cause error) (format.Info, error) {
	if first, _ := text.NewJSON(root).Peek(); first != '<' {
		return readSeries(root)
	}
	if found, err := text.Mentions(root, "<VTKFile"); !found {
		return format.Info{}, text.AsOtherFormat(err)
	}
	for typeName := range kinds {
		if found, err := text.Mentions(root, `type="`+typeName+`"`); err != nil {
			return format.Info{}, err
		} else if found {
			return format.Info{}, cause
		}
	}
	return format.Info{}, format.ErrOther
}
