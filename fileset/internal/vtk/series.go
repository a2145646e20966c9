package vtk

import (
	"errors"

	"haul/fileset/internal/format"
	"haul/fileset/internal/text"
)

const seriesKey = "file-series-version"

var errIsSeries = errors.New("it is a series")

// readSeries reads ParaView's list of time steps.
func readSeries(root *format.Root) (format.Info, error) {
	info := format.Info{Format: "vtk-series"}
	if found, err := text.Mentions(root, `"`+seriesKey+`"`); !found {
		return info, text.AsOtherFormat(err)
	}
	// Much JSON has "files", and nothing may be emitted before the key that ParaView requires is found.
	if err := text.NewJSON(root).Field(seriesKey, func() error { return errIsSeries }); !errors.Is(err, errIsSeries) {
		return info, text.AsOtherFormat(err)
	}
	json, emit, hasList := text.NewJSON(root), text.Emitter(root, &info), false
	err := json.Field("files", func() error {
		hasList = true
		return json.Array(func() error {
			var name string
			err := json.Field("name", func() (err error) {
				name, err = json.String()
				return err
			})
			if err != nil {
				return err
			}
			return emit(format.Ref{Name: name, Piece: format.Auto})
		})
	})
	switch {
	case err != nil:
		return info, err
	case !hasList:
		return info, format.Unsupported("it has no list of files")
	}
	return info, json.End()
}
