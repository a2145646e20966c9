package fileset

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"path"
	"strings"
	"testing"

	"haul/fileset/internal/hdf5"
)

// treeWithDirectories tells a directory from what is not there, as a real tree does.
type treeWithDirectories struct{ memoryTree }

func (d treeWithDirectories) Open(name string) (File, error) {
	file, err := d.memoryTree.Open(name)
	for other := range d.memoryTree {
		if errors.Is(err, fs.ErrNotExist) && strings.HasPrefix(other, name+"/") {
			return nil, ErrNotFile
		}
	}
	return file, err
}

func gadgetHeader(order binary.ByteOrder, files uint32) string {
	record := make([]byte, 264)
	order.PutUint32(record, 256)
	order.PutUint32(record[128:], files)
	order.PutUint32(record[260:], 256)
	return string(record)
}

var unfollowedFiles = map[string]string{
	"a.case":          "FORMAT\ntype: ensight gold\nGEOMETRY\nmodel: a.geo\n",
	"B.CASE":          "anything",
	"case-by-content": "\ufeff# made by hand\r\nFORMAT\r\ntype:  ensight gold\r\n",
	"a.bov":           "DATA_FILE: a.raw\n",
	"brick.txt":       "TIME: 1\nDATA_FILE: a.raw\n",
	"a.nek5000":       "filetemplate: a%01d.f%05d\n",
	"a0.f00001":       "#std 4  8  8  1  64  128  0.1E+01  100  0  2 XUP",
	"data0001":        "InitialCycleNumber  = 10\n",
	"index.xml":       "<?xml version=\"1.0\"?>\n<Uintah_DataArchive></Uintah_DataArchive>",
	"a.foam":          "",
	"mesh.e.4.0":      "CDF\x01",
	"out.16.03":       "CDF\x02\x00\x00\x00\x07num_dim",
	"snap_010.0":      gadgetHeader(binary.LittleEndian, 8),
	"snap_020.3":      "\x00\x00\x00\x08HEAD\x00\x00\x01\x08\x00\x00\x00\x08" + gadgetHeader(binary.BigEndian, 8),
	"wing.q":          "\x04\x00\x00\x00",
	"Header":          "CheckPointVersion_1.0\n3\n0.5\n",
	"a.vtx":           `<VTKFile type="PFutureGrid"><PFutureGrid><Piece Source="a"/></PFutureGrid></VTKFile>`,
	"entity.xmf":      `<!DOCTYPE Xdmf [<!ENTITY grid SYSTEM "grid.xml">]><Xdmf>&grid;</Xdmf>`,
	"encoding.pvd":    `<?xml version="1.0" encoding="x-rare"?><VTKFile type="Collection"><Collection/></VTKFile>`,
	"undeclared.pvd":  "<VTKFile type=\"Collection\"><Collection><DataSet file=\"caf\xe9\"/></Collection></VTKFile>",
	"toomany.root":    counting("%d", "json", MaxMembers+1),
}

func TestAFileThatCannotBeFollowedIsNeitherCompleteNorDamaged(t *testing.T) {
	for name, contents := range unfollowedFiles {
		tree := memoryTree{name: contents, "leaf": "data", "l.visit": "leaf\n" + name}
		if _, _, err := walkAll(t, tree, name); !errors.Is(err, ErrUnsupported) {
			t.Errorf("%s as the root: %v", name, err)
		}
		_, members, err := walkAll(t, tree, "l.visit")
		if last := members[len(members)-1]; err != nil || last.Path != name || last.State != Unsupported || last.Piece != 1 {
			t.Errorf("%s as a member: %+v, %v", name, members, err)
		}
		if IsRoot(name, Bytes(contents)) {
			t.Errorf("%s would wait in a plain job", name)
		}
	}
}

func TestAMemberThatIsNamedAsARootIsNoLeaf(t *testing.T) {
	for name, contents := range map[string]string{"a.pvtu.gz": "\x1f\x8b", "utf32.pvd": "\x00\x00\x00<", "lost-sidecar.root": "\x05\x01m\x00"} {
		_, members, err := walkAll(t, memoryTree{name: contents, "l.visit": name}, "l.visit")
		if err != nil || members[0].State != Unsupported {
			t.Errorf("%s: %+v, %v", name, members, err)
		}
	}
}

func TestADirectoryIsKnownByItsMarker(t *testing.T) {
	for marker, want := range map[string]State{
		"md.idx": Unsupported, ".zgroup": Unsupported, "zarr.json": Unsupported, "system/controlDict": Unsupported, "Header": Unsupported,
		"index.xml": Missing, "notes": Missing,
	} {
		tree := treeWithDirectories{memoryTree{"l.visit": "d", path.Join("d", marker): "<something/>"}}
		if _, members, err := walkAll(t, tree, "l.visit"); err != nil || members[0].State != want {
			t.Errorf("%s: %+v, %v", marker, members, err)
		}
	}
	plotfile := samples(t, "amrex")
	whole := strings.Count(listed(t, plotfile, "one/Header"), "\n")
	_, members, err := walkAll(t, treeWithDirectories{memoryTree(plotfile.With("l.visit", "one"))}, "l.visit")
	if err != nil || len(members) != whole {
		t.Errorf("a plotfile: %+v, %v", members, err)
	}
}

func TestFilesThatStandAloneAreLeaves(t *testing.T) {
	for name, contents := range map[string]string{
		"mesh.e": "CDF\x01", "mesh.e.1.0": "CDF\x01", "rain.2024.01": "CDF\x01", "rain.2024.0131": "CDF\x01", "log.12.03": "text", "water.xyz": "3\n\nO 0 0 0\n",
		"snap_010.0": gadgetHeader(binary.LittleEndian, 1), "a0.f00001": "#std 4  8  8  1  64  64  0.1E+01  100  0  1 XUP",
		"a.vtp":       `<VTKFile type="PolyData"><AppendedData encoding="raw">_` + "\x00\xff<",
		"config.json": `{"file_pattern": {"glob": "*.dat"}}`, "config.yaml": "file_pattern: '*.dat'\n", "sets.json": `{"dsets": ["train"]}`,
		"a.tar": strings.Repeat("\x00", 257) + "ustar" + strings.Repeat("\x00", 250) + hdf5.Signature,
	} {
		_, members, err := walkAll(t, memoryTree{name: contents, "l.visit": name}, "l.visit")
		if err != nil || len(members) != 1 || members[0].State != Present {
			t.Errorf("%s: %+v, %v", name, members, err)
		}
		if isRoot, err := Inspect(name, Bytes(contents)); isRoot || err != nil {
			t.Errorf("%s would wait in a plain job: %v", name, err)
		}
	}
}

func TestASetThatNamesEveryPieceIsComplete(t *testing.T) {
	tree := memoryTree{"d/m.e.2.0": "CDF\x01", "d/m.e.2.1": "CDF\x01", "s.0": gadgetHeader(binary.BigEndian, 2), "s.1": gadgetHeader(binary.BigEndian, 2)}
	for list, faults := range map[string]int{"d/m.e.2.0\ns.1\nd/m.e.2.1\ns.0": 0, "d/m.e.2.0\nd/m.e.2.1\ns.0": 1, "d/m.e.2.1\ns.1": 2} {
		tree["l.visit"] = list
		_, members, err := walkAll(t, tree, "l.visit")
		for _, m := range members {
			if m.State.Fault() {
				faults--
			}
		}
		if err != nil || faults != 0 {
			t.Errorf("%q: %+v, %v", list, members, err)
		}
	}
}

func TestUnusualButSoundTextsAreRead(t *testing.T) {
	const collection = `<VTKFile type="Collection"><Collection><DataSet file="m"/></Collection></VTKFile>`
	for name, root := range map[string]string{
		"version.pvd":  `<?xml version='1.1'?>` + collection,
		"encoding.pvd": `<?xml version="1.0" encoding="cp1252"?><!-- ` + "\x80" + ` -->` + collection,
		"attlist.pvd":  `<!DOCTYPE VTKFile [<!ATTLIST DataSet file CDATA #REQUIRED>]>` + collection,
		"late.xml":     "<!--" + strings.Repeat(" licence", headSize) + "-->" + collection,
		"cdata.xmf":    `<XDMF><dataitem format="hdf"><!-- c --><![CDATA[m]]>:/x</dataitem></XDMF>`,
		"blocks.visit": "!nblocks 1 # one rank\nm\n",
		"float.root":   `{"file_pattern":"m","number_of_files":1.00e0,"time":NaN}`,
		"alias.root":   "name: &name m\nfile_pattern: *name\nnumber_of_files: 1\nprotocol: {name: yaml}\n",
		"margin.root":  "file_pattern: m\nnote: [1,\n2]\nnumber_of_files: 1\nprotocol: {name: yaml}\n",
		"late.yaml":    "# by hand\n---\nfile_pattern: m\nnumber_of_files: 1\nprotocol: {name: yaml}\n",
	} {
		_, members, err := walkAll(t, memoryTree{name: root, "m": "data", "l.visit": name}, "l.visit")
		if err != nil || len(members) != 2 || members[0].Path != "m" || members[1].State.Fault() {
			t.Errorf("%s: %+v, %v", name, members, err)
		}
	}
}

func FuzzAMemberIsLookedAtWithinBounds(f *testing.F) {
	for name, contents := range unfollowedFiles {
		f.Add(name, contents)
	}
	f.Add("a.root", counting("m%d", "conduit_bin", MaxMembers/2))
	f.Fuzz(func(t *testing.T, name, contents string) {
		tree := memoryTree{name: contents, "m7000": "data"}
		tree["l.visit"] = name
		_, members, _ := walkAll(t, tree, "l.visit")
		if limit := 2*untestedNames + len(name) + len(contents); len(members) > limit {
			t.Errorf("%d members", len(members))
		}
	})
}
