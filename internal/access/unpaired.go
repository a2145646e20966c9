package access

// UnpairedError ends a transfer between two servers that never connected, and so moved nothing. It does not mean that
// the job has failed: a client asks one server to dial the other, and if that fails, it tries the opposite direction.
type UnpairedError struct{ Cause error }

func (e *UnpairedError) Error() string { return e.Cause.Error() }
func (e *UnpairedError) Unwrap() error { return e.Cause }
