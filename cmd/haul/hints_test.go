package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"haul/internal/lab/check"
)

func TestOnlyTheCommandNamesFlags(t *testing.T) {
	setting, flag := regexp.MustCompile(`\{([A-Za-z][\w. ]*)\}`), regexp.MustCompile(`--[a-z]`)
	used := make(map[string]bool)
	// These also have messages for a server's operator or for the peer, which name flags.
	mixed := []string{"internal/auth", "internal/filter", "internal/job"}
	for _, dir := range append([]string{"client", "internal/run", "internal/replicate", "internal/backends", "internal/sums", "internal/detach", "internal/detach/jobs"}, mixed...) {
		names, err := filepath.Glob(filepath.Join("../..", dir, "*.go"))
		check.Must(t, err)
		for _, name := range names {
			if strings.HasSuffix(name, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
			check.Must(t, err)
			for node := range ast.Preorder(file) {
				literal, ok := node.(*ast.BasicLit)
				if !ok {
					continue
				}
				if flag.MatchString(literal.Value) && !slices.Contains(mixed, dir) {
					t.Errorf("%s names a flag in %s", name, literal.Value)
				}
				for _, match := range setting.FindAllStringSubmatch(literal.Value, -1) {
					used[match[1]] = true
					if flagNames[match[1]] == "" {
						t.Errorf("%s names %s, for which the command has no word", name, match[0])
					}
				}
			}
		}
	}
	for name := range flagNames {
		if !used[name] {
			t.Errorf("no message names %s", name)
		}
	}
}
