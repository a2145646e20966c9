package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
)

func readText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// TestReadme puts the README's commands into a script that has the two hosts'
// files, and checks what they leave. The far host is loopback.
func TestReadme(t *testing.T) {
	onLoopback := strings.NewReplacer(
		"haul serve ~/", "serve $HOME/",
		"scp far.example.org:", "env XDG_CONFIG_HOME=$WORK/here/.config\ncp $HOME/",
		"haul://far.example.org", "$URL",
		"far.example.org:", "127.0.0.1:",
	)
	var commands string
	for _, line := range regexp.MustCompile(`(?m)^(haul|scp) .*\n`).FindAllString(shellBlocks(readText(t, "../../README.md")), -1) {
		commands += onLoopback.Replace(line)
	}
	script := filepath.Join(t.TempDir(), "readme.txtar")
	if err := os.WriteFile(script, []byte(strings.Replace(readText(t, "testdata/readme.txtar"), "COMMANDS\n", commands, 1)), 0o644); err != nil {
		t.Fatal(err)
	}
	testscript.Run(t, scriptParams("once", []string{script}))
}

func TestTheReadmesFirstScreenSaysHowToTest(t *testing.T) {
	firstScreen := strings.Join(strings.Split(readText(t, "../../README.md"), "\n")[:24], "\n")
	for _, target := range []string{"test", "check"} {
		if !strings.Contains(firstScreen, "make "+target+" ") || !strings.Contains(readText(t, "../../Makefile"), "\n"+target+":") {
			t.Errorf("the README's first screen or the Makefile lacks `make %s`", target)
		}
	}
}

func shellBlocks(page string) string {
	return strings.Join(regexp.MustCompile("(?s)```sh\n.*?```").FindAllString(page, -1), "\n")
}

func TestMigratingNamesRealFlags(t *testing.T) {
	rows := regexp.MustCompile(`(?m)^\|[^|]*(\|.*)`).FindAllStringSubmatch(readText(t, "../../docs/migrating.md"), -1)
	checked := 0
	for _, row := range rows { // all but the first column are haul's
		for _, code := range regexp.MustCompile("`((?:haul |-)[^`]+)`").FindAllStringSubmatch(row[1], -1) {
			words := strings.Fields(strings.TrimPrefix(code[1], "haul "))
			if strings.HasPrefix(code[1], "-") {
				words = append([]string{"sync"}, words...)
			}
			status, help, _ := executeLine(t, words[0]+" --help")
			for _, word := range words {
				if status != 0 || word[0] == '-' && !regexp.MustCompile(`(?m)^ +(-., )?`+word+`[ ,]`).MatchString(help) {
					t.Errorf("%s: haul %s --help lacks %s", code[1], words[0], word)
				}
			}
			checked++
		}
	}
	if checked < 50 {
		t.Errorf("only %d commands and flags were found", checked)
	}
}

func TestTheContentsListEveryPage(t *testing.T) {
	listed := relativeLinks(readText(t, "../../docs/README.md"))
	for _, page := range pagesIn(t, os.DirFS("../../docs"), ".", "dev") {
		if page != "README.md" && !slices.Contains(listed, page) {
			t.Errorf("docs/README.md lacks %s", page)
		}
	}
}

func TestTheUnitHidesNoDirectoryThatMayBeExported(t *testing.T) {
	hiding := regexp.MustCompile(`(?m)^(PrivateTmp|DynamicUser|ProtectHome|TemporaryFileSystem)=.*`)
	if line := hiding.FindString(readText(t, "../../packaging/haul.service")); line != "" {
		t.Errorf("it has %s", line)
	}
}
