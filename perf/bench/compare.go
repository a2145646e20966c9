//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

// compareTrees reports the first difference in names, kinds or contents. It
// shares no code with haul, whose own verification is under test.
func compareTrees(ctx context.Context, src, dst string) error {
	c := comparer{want: make([]byte, 256<<10), got: make([]byte, 256<<10)}
	return c.dirs(ctx, src, dst)
}

type comparer struct{ want, got []byte }

func (c comparer) dirs(ctx context.Context, src, dst string) error {
	want, err := os.ReadDir(src)
	if err != nil {
		return err
	}
	got, err := os.ReadDir(dst)
	if err != nil {
		return err
	}
	// Both listings are sorted.
	for i, w := range want {
		from, to := filepath.Join(src, w.Name()), filepath.Join(dst, w.Name())
		switch {
		case i == len(got) || got[i].Name() > w.Name():
			err = fmt.Errorf("%s is missing", to)
		case got[i].Name() < w.Name():
			err = fmt.Errorf("%s is not in the source", filepath.Join(dst, got[i].Name()))
		case got[i].Type() != w.Type():
			err = fmt.Errorf("%s is of another kind than its source", to)
		case w.IsDir():
			err = c.dirs(ctx, from, to)
		default:
			err = c.files(ctx, from, to)
		}
		if err != nil {
			return err
		}
	}
	if len(got) > len(want) {
		return fmt.Errorf("%s is not in the source", filepath.Join(dst, got[len(want)].Name()))
	}
	return nil
}

func (c comparer) files(ctx context.Context, src, dst string) error {
	want, err := os.Open(src)
	if err != nil {
		return err
	}
	defer func() { _ = want.Close() }()
	got, err := os.Open(dst)
	if err != nil {
		return err
	}
	defer func() { _ = got.Close() }()
	for offset := int64(0); ; offset += int64(len(c.want)) {
		a, errA := readChunk(want, c.want)
		b, errB := readChunk(got, c.got)
		if err := errors.Join(errA, errB, ctx.Err()); err != nil {
			return err
		}
		if !bytes.Equal(a, b) {
			return fmt.Errorf("%s differs from its source after byte %d", dst, offset)
		}
		if len(a) < len(c.want) {
			return nil
		}
	}
}

// readChunk fills buf, unless the file ends first.
func readChunk(r io.Reader, buf []byte) ([]byte, error) {
	n, err := io.ReadFull(r, buf)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil
	}
	return buf[:n], err
}
