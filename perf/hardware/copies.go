package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
)

const smallFiles = 20

// copies pushes random files and pulls them back. sha256sum compares each copy, so haul does not vouch for itself.
func (c *checker) copies(ctx context.Context) {
	c.report.heading(fmt.Sprintf("Copies of a file of %s and %d small ones, compared by sha256sum", humanize.IBytes(c.bytes), smallFiles))
	var want string
	err := writeRandomFiles(filepath.Join(c.near.dir, "data"), int64(c.bytes))
	if err == nil {
		want, err = c.near.run("(cd data && sha256sum *)")
	}
	if err != nil {
		c.report.result("making files to copy", err)
		return
	}
	for _, transport := range rdmaTransports {
		err := c.copyAndCompare(ctx, transport, "data", c.url+"copy", c.far, "data/copy", want)
		c.report.result("push over "+transport, err)
		if err == nil {
			c.report.result("pull over "+transport, c.copyAndCompare(ctx, transport, c.url+"copy", "copy", c.near, "copy", want))
		}
		// A copy that stayed would let the next job skip its files.
		_, nearErr := c.near.run("rm -rf copy")
		_, farErr := c.far.run("rm -rf data/copy")
		if err := errors.Join(nearErr, farErr); err != nil {
			c.report.result("removing the copies", err)
			return
		}
	}
}

// copyAndCompare copies from source to dest, which is dir at the receiver.
func (c *checker) copyAndCompare(ctx context.Context, transport, source, dest string, receiver *node, dir, want string) error {
	if _, err := c.haul(ctx, "sync", "--transport", transport, source, dest); err != nil {
		return err
	}
	got, err := receiver.run("(cd " + dir + " && sha256sum *)")
	if err == nil && got != want {
		return fmt.Errorf("the copy has\n%s\nand its source\n%s", got, want)
	}
	return err
}

func writeRandomFiles(dir string, large int64) error {
	sizes := []int64{large}
	for i := range int64(smallFiles) {
		sizes = append(sizes, i*1237)
	}
	for i, size := range sizes {
		file, err := os.Create(filepath.Join(dir, fmt.Sprintf("%02d", i)))
		if err != nil {
			return err
		}
		_, err = io.CopyN(file, rand.Reader, size)
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
	}
	return nil
}
