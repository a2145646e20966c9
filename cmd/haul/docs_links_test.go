package main

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"haul/internal/lab/check"
)

var (
	fencedCode   = regexp.MustCompile("(?ms)^ *```.*?^ *```")
	inlineCode   = regexp.MustCompile("`[^`\n]*`")
	markdownLink = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	headingLine  = regexp.MustCompile(`(?m)^#+ +(.*)`)
	notInAnchor  = regexp.MustCompile(`[^\pL\pN _-]`)
)

// relativeLinks returns the targets of a page's links and images, except for those on the web.
func relativeLinks(page string) (targets []string) {
	prose := inlineCode.ReplaceAllString(fencedCode.ReplaceAllString(page, ""), "")
	for _, link := range markdownLink.FindAllStringSubmatch(prose, -1) {
		if !strings.Contains(link[1], ":") {
			targets = append(targets, link[1])
		}
	}
	return targets
}

// anchors returns the names that GitHub gives to a page's headings. It numbers a heading that is repeated.
func anchors(page string) (names []string) {
	seen := make(map[string]int)
	for _, heading := range headingLine.FindAllStringSubmatch(fencedCode.ReplaceAllString(page, ""), -1) {
		text := strings.ToLower(markdownLink.ReplaceAllString(heading[1], ""))
		name := strings.ReplaceAll(notInAnchor.ReplaceAllString(text, ""), " ", "-")
		repeats := seen[name]
		seen[name]++
		if repeats > 0 {
			name = fmt.Sprintf("%s-%d", name, repeats)
		}
		names = append(names, name)
	}
	return names
}

// brokenLinks returns the links of a page that lead to no file of the tree, or to no heading of their file.
func brokenLinks(t *testing.T, tree fs.FS, page string) (broken []string) {
	t.Helper()
	for _, link := range relativeLinks(readPage(t, tree, page)) {
		file, anchor, hasAnchor := strings.Cut(link, "#")
		target := page
		if file != "" {
			target = path.Join(path.Dir(page), file)
		}
		_, err := fs.Stat(tree, target)
		if err != nil || hasAnchor && !slices.Contains(anchors(readPage(t, tree, target)), anchor) {
			broken = append(broken, link)
		}
	}
	return broken
}

func readPage(t *testing.T, tree fs.FS, page string) string {
	t.Helper()
	text, err := fs.ReadFile(tree, page)
	check.Must(t, err)
	return string(text)
}

// pagesIn returns the Markdown files that lie directly in some directories. Each directory must have one.
func pagesIn(t *testing.T, tree fs.FS, dirs ...string) (pages []string) {
	t.Helper()
	for _, dir := range dirs {
		found, err := fs.Glob(tree, path.Join(dir, "*.md"))
		if err != nil || len(found) == 0 {
			t.Fatalf("found no page in %s: %v", dir, err)
		}
		pages = append(pages, found...)
	}
	return pages
}

func TestEveryLinkInTheDocsLeadsSomewhere(t *testing.T) {
	project := os.DirFS("../..")
	for _, page := range pagesIn(t, project, ".", "docs", "docs/dev") {
		for _, link := range brokenLinks(t, project, page) {
			t.Errorf("%s: the link to %s leads nowhere", page, link)
		}
	}
}

func TestABrokenLinkIsFound(t *testing.T) {
	const good = "[a](../b.md#cp---set-root) [b](../b.md#twice-1) [c](#top) [d](https://example.org/x.md) `[e](code.md)`\n"
	tree := fstest.MapFS{
		"docs/a.md": {Data: []byte("# Top\n" + good + "[f](b.md) [`g`](../b.md#comment) ![h](x.svg) [i](#twice)\n")},
		"b.md":      {Data: []byte("## `cp --set ROOT...`\n## Twice\n## Twice\n```sh\n# comment\n```\n")},
	}
	want := []string{"b.md", "../b.md#comment", "x.svg", "#twice"}
	if got := brokenLinks(t, tree, "docs/a.md"); !slices.Equal(got, want) {
		t.Errorf("found %q, want %q", got, want)
	}
}

func TestTheDocsLinkOnlyToWhatIsPackaged(t *testing.T) {
	packaged := []string{"docs", "packaging", "README.md", "CHANGELOG.md", "LICENSE"} // See scripts/dist.
	project := os.DirFS("../..")
	for _, page := range pagesIn(t, project, "docs", "docs/dev") {
		for _, link := range relativeLinks(readPage(t, project, page)) {
			file, _, _ := strings.Cut(link, "#")
			top, _, _ := strings.Cut(path.Join(path.Dir(page), file), "/")
			if !slices.Contains(packaged, top) {
				t.Errorf("%s links to %s, which is not packaged", page, link)
			}
		}
	}
}
