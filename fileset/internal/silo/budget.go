package silo

import "haul/fileset/internal/format"

// Work is counted in steps, each about that of scanning a byte.
const (
	// baseSteps lets a tiny master name format.MaxMembers files by a scheme.
	baseSteps = 1 << 30
	// stepsPerByte is added for each byte of the master. It allows for compressed lists, which expand greatly.
	stepsPerByte = 64
	maxSteps     = 32 << 30

	objectCost = 4096
	linkCost   = 512
	blockCost  = 32
	intCost    = 32
)

// budget bounds the work on one master, in which many objects can each be within the limits.
type budget struct{ left int64 }

func newBudget(fileSize int64) *budget {
	return &budget{left: min(baseSteps+stepsPerByte*min(fileSize, maxSteps), maxSteps)}
}

func (b *budget) spend(steps int) error {
	b.left -= int64(steps)
	if b.left < 0 {
		return format.Unsupported("its objects together name too many blocks for a file of its size")
	}
	return nil
}

// meteredFile charges each byte that is read to the budget.
type meteredFile struct {
	format.File
	work *budget
}

func (f meteredFile) ReadAt(p []byte, offset int64) (int, error) {
	if err := f.work.spend(len(p)); err != nil {
		return 0, err
	}
	return f.File.ReadAt(p, offset)
}
