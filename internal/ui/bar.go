package ui

import (
	"io"
	"sync/atomic"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// barSteps is the resolution of the bar.
const barSteps = 1000

// bar is the live line at the foot of a terminal. It owns mpb's goroutines,
// which close stops.
type bar struct {
	screen *mpb.Progress
	line   *mpb.Bar
	latest atomic.Pointer[status]
}

func newBar(w io.Writer, first status) *bar {
	// mpb asks the file itself for the terminal's width.
	b := &bar{screen: mpb.New(mpb.WithOutput(underlying(w)), mpb.WithAutoRefresh())}
	b.latest.Store(&first)
	style := mpb.BarStyle().Build()
	fill := func(w io.Writer, stats decor.Statistics) error {
		st := b.latest.Load()
		if st.Scanning || st.unsized {
			return nil // A share of an unknown total would mislead.
		}
		stats.Total, stats.Current = barSteps, int64(st.share()*barSteps)
		return style.Fill(w, stats)
	}
	text := decor.Any(func(decor.Statistics) string { return b.latest.Load().String() })
	// Add fails only if writing to the terminal has failed already. The line is then nil.
	b.line, _ = b.screen.Add(0, mpb.BarFillerFunc(fill), mpb.PrependDecorators(text))
	return b
}

func (b *bar) update(st status) { b.latest.Store(&st) }

// printAbove queues a line for the next refresh, and reports whether it could.
func (b *bar) printAbove(line string) bool {
	_, err := io.WriteString(b.screen, line)
	return err == nil
}

// close prints what is queued and erases the bar.
func (b *bar) close() {
	if b.line != nil {
		b.line.Abort(true)
	}
	b.screen.Wait()
}
