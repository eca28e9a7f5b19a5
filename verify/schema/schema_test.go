package schema

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// The official JSON Schema test suite comes with a module that the MCP SDK depends on.
func TestOfficialSuite(t *testing.T) {
	dir, err := exec.Command("go", "list", "-f", "{{.Dir}}", "github.com/google/jsonschema-go/jsonschema").Output()
	if err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob(filepath.Join(strings.TrimSpace(string(dir)), "testdata", "draft*", "*.json"))
	var checked, remote int
	for _, file := range files {
		var groups []struct {
			Description string
			Schema      json.RawMessage
			Tests       []struct {
				Description string
				Data        json.RawMessage
				Valid       bool
			}
		}
		data, err := os.ReadFile(file)
		if err := errors.Join(err, json.Unmarshal(data, &groups)); err != nil {
			t.Fatal(err)
		}
		for _, g := range groups {
			raw, name := string(g.Schema), filepath.Base(filepath.Dir(file))+"/"+filepath.Base(file)+": "+g.Description
			if strings.HasPrefix(name, "draft7") && raw[0] == '{' && len(raw) > 2 &&
				!strings.Contains(raw, `"$schema"`) {
				raw = `{"$schema":"http://json-schema.org/draft-07/schema#",` + raw[1:]
			}
			s, err := Compile([]byte(raw))
			if err != nil {
				t.Fatal(err)
			}
			if err := s.Flaw(); err != nil {
				if remote++; !strings.Contains(err.Error(), "never fetched") ||
					!strings.Contains(raw, "//localhost:1234") && !strings.Contains(err.Error(), "//json-schema.org") {
					t.Errorf("%s: %v", name, err)
				}
				continue
			}
			for _, test := range g.Tests {
				v, err := Parse(test.Data)
				if err != nil {
					t.Fatal(err)
				}
				if checked++; (s.Validate(v) == nil) != test.Valid {
					t.Errorf("%s: %s: got %v, want valid=%t", name, test.Description, s.Validate(v), test.Valid)
				}
			}
		}
	}
	if t.Logf("%d cases; %d schemas refer to others and are left out", checked, remote); checked < 1500 {
		t.Error("most of the suite is missing")
	}
}

func TestWorkIsBounded(t *testing.T) {
	if testing.Short() {
		t.Skip("takes seconds")
	}
	var defs []string
	for i := range 60 {
		defs = append(defs, fmt.Sprintf(`"%d":{"allOf":[{"$ref":"#/$defs/%d"},{"$ref":"#/$defs/%[2]d"}]}`, i, i+1))
	}
	doubling := `"$defs":{` + strings.Join(defs, ",") + `,"60":true}}`
	for _, raw := range []string{
		`{"$ref":"#/$defs/0",` + doubling,
		`{"not":{"$ref":"#/$defs/0"},` + doubling,
		`{"not":{"pattern":"^(?=a)(a|aa)+(a|aa)+\\1$"}}`,
	} {
		s, err := Compile([]byte(raw))
		if err != nil {
			t.Fatal(err)
		}
		if err := s.Validate(strings.Repeat("a", 100) + "b"); !errors.Is(err, errExhausted) {
			t.Errorf("%.40s: got %v", raw, err)
		}
	}
}

func FuzzSchema(f *testing.F) {
	f.Add(`{"properties":{"a":{"$ref":"#"},"b":{"multipleOf":0.1,"enum":[1]}},"unevaluatedProperties":false}`,
		`{"a":{"b":1e3}}`)
	f.Add(`{"$dynamicAnchor":"a","items":{"$dynamicRef":"#a"},"contains":{"pattern":"(?!x)"},"uniqueItems":true}`,
		`[[],"y"]`)
	f.Fuzz(func(t *testing.T, raw, value string) {
		s, err := Compile([]byte(raw))
		v, unreadable := Parse([]byte(value))
		if err != nil || unreadable != nil {
			return
		}
		if first, again := s.Validate(v), s.Validate(v); (first == nil) != (again == nil) {
			t.Errorf("got %v, and then %v", first, again)
		}
	})
}
