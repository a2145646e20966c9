package integration

import "testing"

func TestASetKeepsItsHardLinks(t *testing.T) {
	eachMirror(t, direct, func(t *testing.T, source, dest mirrorDir, l *link) {
		source.file("run.visit", "a.vtk\nb.vtk\nsub/c.vtk\nalone.vtk\n")
		source.hardLink("latest.visit", "run.visit")
		source.file("a.vtk", "the first version")
		source.hardLink("b.vtk", "a.vtk")
		source.mkdir("sub")
		source.hardLink("sub/c.vtk", "a.vtk")
		source.file("alone.vtk", "alone")
		copySets := func(flags ...string) *result {
			return l.run(append([]string{"cp", "--set", l.from + "run.visit", l.from + "latest.visit", l.to}, flags...)...).want(0)
		}
		for _, version := range []string{"the first version", "the second"} {
			source.file("a.vtk", version)
			copySets()
			wantContents(t, source.top, dest.top)
			if members, roots := dest.stat("a.vtk").Nlink, dest.stat("run.visit").Nlink; members != 3 || roots != 2 {
				t.Errorf("%s: a member has %d names, and the root %d", version, members, roots)
			}
			copySets().wantBytesSent(0)
		}
		if r := copySets("--remove-source-files"); len(snapshot(t, source.top, false)) != 2 {
			t.Errorf("draining left %v: %v", snapshot(t, source.top, false), r.lines)
		}
	})
}
