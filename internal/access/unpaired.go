package access

// UnpairedError ends an activity between two servers that never met, and so moved nothing. It is no failure of a job:
// a client first asks one server to dial the other, and if that may not or cannot, tries the other way.
type UnpairedError struct{ Cause error }

func (e *UnpairedError) Error() string { return e.Cause.Error() }
func (e *UnpairedError) Unwrap() error { return e.Cause }
