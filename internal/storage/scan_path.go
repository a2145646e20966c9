package storage

import (
	"context"

	"haul/internal/job"
)

// PathScanner is Source.Scan for one operand, which is emitted first and has the path ".". It follows an operand that
// is a symlink to a directory, and fails with job.ErrNoSource for one that does not exist. It is safe for concurrent use.
type PathScanner func(ctx context.Context, operand string, emit func(*Info) error) error

// PathSpec is the listing that a PathScanner makes.
func PathSpec(operand string, recursive bool) *job.Spec {
	return &job.Spec{Mode: job.List, Recursive: recursive, Operands: []job.Operand{{Path: operand, Name: "."}}}
}

// ScannerOf returns the PathScanner of a back end.
func ScannerOf(backend Backend, recursive bool) PathScanner {
	return func(ctx context.Context, operand string, emit func(*Info) error) error {
		source, err := backend.OpenSource(ctx, PathSpec(operand, recursive), nil)
		if err != nil {
			return err
		}
		defer source.Close()
		return source.Scan(ctx, emit)
	}
}
