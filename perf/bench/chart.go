//go:build linux

package main

import (
	"bytes"
	"fmt"
	"html"
)

// chart draws a bar for each mover of each row. A row's fastest has the full width, since the links differ tenfold.
func chart(finished []rowResult) []byte {
	const width, left, longest, barHeight, gap, top = 760, 210, 380, 16, 10, 34
	fastest := make(map[string]float64)
	for _, f := range finished {
		fastest[f.row.name] = max(fastest[f.row.name], 1/f.seconds)
	}
	var bars bytes.Buffer
	y := top
	for i, f := range finished {
		if i == 0 || finished[i-1].row.name != f.row.name {
			y += gap
			fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`+"\n", left-8, y+12, html.EscapeString(f.row.name))
		}
		colour := "#b4bac2"
		if f.mover.isUnderTest() {
			colour = "#1f6fc5"
		}
		_, size := f.row.workload.Size()
		length := int(longest / f.seconds / fastest[f.row.name])
		fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/><text x="%d" y="%d">%.0f %s</text>`+"\n",
			left, y, length, barHeight-2, colour, left+length+6, y+12, float64(size)*8/1e6/f.seconds, html.EscapeString(f.mover.name))
		y += barHeight
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="12">
<rect width="100%%" height="100%%" fill="white"/>
<text x="%d" y="22" font-weight="bold">Mb/s of file data over the whole command; each row has its own scale</text>
%s</svg>
`, width, y+gap, left, &bars)
}
