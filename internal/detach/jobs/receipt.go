package jobs

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fxamacker/cbor/v2"

	"haul/internal/detach"
	"haul/internal/detach/background"
	"haul/internal/job"
	"haul/internal/record"
	"haul/internal/run"
)

const receiptVersion = 1

// receipt remembers a job that this host has handed to a server. Its file is named by the job's id, and holds no secret.
// The file's modification time is when the server was last seen to have the job.
type receipt struct {
	Version   int          `cbor:"0,keyasint"`
	ID        string       `cbor:"1,keyasint"`
	Name      string       `cbor:"2,keyasint,omitempty"`
	At        run.Location `cbor:"3,keyasint"`
	Submitted time.Time    `cbor:"4,keyasint"`
	// Logins has the files with which the user logged in.
	Logins detach.LoginFiles `cbor:"5,keyasint,omitzero"`
	// TaskSum is the SHA-256 hash of the task.
	TaskSum []byte `cbor:"6,keyasint"`
	// FailedList and Manifest are where the user wants those files, once the job has ended.
	FailedList string `cbor:"7,keyasint,omitempty"`
	Manifest   string `cbor:"8,keyasint,omitempty"`
}

// Paths may hold any bytes. These fixed options cannot fail.
var (
	receiptEncoding, _ = cbor.EncOptions{String: cbor.StringToByteString, Time: cbor.TimeUnixMicro}.EncMode()
	receiptDecoding, _ = cbor.DecOptions{ByteStringToString: cbor.ByteStringToStringAllowed}.DecMode()
)

func receiptsDir() (string, error) {
	dir, err := background.StateDir()
	return filepath.Join(dir, "submitted"), err
}

// receiptFile returns nothing for a text that cannot be an id, and if there is no directory for receipts.
func receiptFile(id string) string {
	dir, err := receiptsDir()
	if err != nil || id == "" || strings.ContainsFunc(id, func(c rune) bool { return (c < 'a' || c > 'z') && (c < '0' || c > '9') }) {
		return ""
	}
	return filepath.Join(dir, id)
}

func (r *receipt) save() error {
	r.Version = receiptVersion
	data, err := receiptEncoding.Marshal(r)
	dir, dirErr := receiptsDir()
	if err := cmp.Or(err, dirErr); err != nil {
		return err
	}
	file := receiptFile(r.ID)
	if file == "" {
		return job.Violation("it gave a job the id %q", r.ID)
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return record.Write(file, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (r *receipt) remove() { _ = os.Remove(receiptFile(r.ID)) } // One that stays is forgotten later.

// noteSeen records whether the server has shown the job, and forgets a job that it has not shown for a month.
func (r *receipt) noteSeen(isSeen bool) {
	const day = 24 * time.Hour
	info, err := os.Stat(receiptFile(r.ID))
	switch {
	case err != nil:
	case isSeen && time.Since(info.ModTime()) > day:
		_ = os.Chtimes(receiptFile(r.ID), time.Time{}, time.Now())
	case !isSeen && time.Since(info.ModTime()) > 30*day:
		r.remove()
	}
}

// readReceipt returns nil if there is none that this haul can read. The server still has such a job, and shows it to a user who names the server.
func readReceipt(id string) *receipt {
	data, err := os.ReadFile(receiptFile(id))
	r := new(receipt)
	if err != nil || receiptDecoding.Unmarshal(data, r) != nil || r.Version != receiptVersion || r.ID != id {
		return nil
	}
	return r
}

// readReceipts returns all receipts, the oldest first.
func readReceipts() (all []*receipt) {
	dir, err := receiptsDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(dir) // It is missing until the first job goes to a server.
	for _, entry := range entries {
		if r := readReceipt(entry.Name()); r != nil {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b *receipt) int { return a.Submitted.Compare(b.Submitted) })
	return all
}
