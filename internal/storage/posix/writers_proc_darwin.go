package posix

// hostWriters knows of no writer, since there is no /proc here.
type hostWriters struct{}

func (*hostWriters) include(int) bool  { return false }
func (*hostWriters) appendTo(int) bool { return false }
