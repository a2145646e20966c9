package job

// Topic marks the errors and notices that a caller may have to tell from the others. Most have none.
type Topic uint8

// The topics. Their numbers are part of the wire protocol.
const (
	// DeletionRefused is the error of a job that has done its copying, and has deleted nothing because of a limit.
	DeletionRefused Topic = iota + 1
	// CannotMakeDest is the error of a job whose destination directory is missing, and cannot or may not be made.
	CannotMakeDest
	// CannotUseDest is the error of a job that cannot enter its destination, or the directory of a destination that is a file.
	CannotUseDest
	// NoFarHaul is the error of a remote shell that has logged in and found no haul to run.
	NoFarHaul
	// ShellFailed is the error of a remote shell that could not connect or log in.
	ShellFailed
	// KindSkipped is the notice that an entry is skipped because the job copies none of its kind. The event has that Kind.
	KindSkipped
	// Reminder is a notice that only says what a flag or an operand means.
	Reminder
	// AboutLink is a notice of how the job reaches the other end. It does not concern the files.
	AboutLink
	// NoAnswer is the error of a remote shell that has ended for another reason before haul answered.
	NoAnswer
	// BrokenProtocol is the error of a peer that has sent what no haul sends.
	BrokenProtocol
)

// OutsideJob is the error of a request that a job's credential does not admit to.
const OutsideJob Topic = 160

// The topics that decide what becomes of a detached job.
const (
	// DestinationFull is the error of a job, or of one entry, for which the destination's disk or quota has no room.
	DestinationFull Topic = 170 + iota
	// TooOld is the refusal of a request that the server's haul does not know.
	TooOld
)
