package test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

var (
	codeBlock      = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	relativeLink   = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	heading        = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor    = regexp.MustCompile(`[^\w -]`)
	manualPatterns = []string{"README.md", "docs/*.md", "docs/*/*.md"}
)

func readManualFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

// headingAnchors returns the anchors that GitHub gives to the headings of a Markdown page.
func headingAnchors(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(codeBlock.ReplaceAllString(page, ""), -1) {
		title := notInAnchor.ReplaceAllString(strings.ToLower(match[1]), "")
		anchors = append(anchors, strings.ReplaceAll(title, " ", "-"))
	}
	return anchors
}

func TestManualLinksResolve(t *testing.T) {
	t.Parallel()
	for _, pattern := range manualPatterns {
		pages, err := filepath.Glob(filepath.Join(rig.Root(), pattern))
		if err != nil || len(pages) == 0 {
			t.Fatalf("no page matches %s: %v", pattern, err)
		}
		for _, page := range pages {
			for _, link := range relativeLink.FindAllStringSubmatch(readManualFile(t, page), -1) {
				target, anchor := page, link[2]
				if link[1] != "" {
					target = filepath.Join(filepath.Dir(page), link[1])
				}
				if _, err := os.Stat(target); err != nil {
					t.Errorf("%s has a broken link: %v", page, err)
				} else if anchor != "" && !slices.Contains(headingAnchors(readManualFile(t, target)), anchor) {
					t.Errorf("%s links to #%s, which is not a heading of %s", page, anchor, target)
				}
			}
		}
	}
}

// The tests of package verify run the example, so the manual must show that same code.
func TestManualShowsTheTestedGoExample(t *testing.T) {
	t.Parallel()
	block := codeBlock.FindStringSubmatch(readManualFile(t, filepath.Join(rig.Root(), "docs/go.md")))
	if block == nil || block[1] != "go" {
		t.Fatal("docs/go.md does not start with a Go example")
	}
	if !strings.Contains(readManualFile(t, filepath.Join(rig.Root(), "verify/example_test.go")), block[2]) {
		t.Error("the example in docs/go.md differs from verify/example_test.go")
	}
}
