package editors

import "testing"

// A file that nothing was done to is unchanged, and can be read again as it would be written.
func FuzzFile(f *testing.F) {
	for _, seed := range []string{
		"\ufeff// ours\r\n{\"mcpServers\": {\"a\": {\"command\": \"npx\", \"args\": [\"${X:-y}\"], \"env\": {\"K\": \"v\"},},},}",
		`{"servers": {"b": {"type": "http", "url": "https://a.example/${input:k}", "headers": {"A": "b"}}}, "inputs": []}`,
		"\xff\xfe{\x00}\x00", "/* only */",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, raw []byte) {
		file, err := parse(Place{}, raw)
		if err != nil {
			return
		}
		if file.Changed() {
			t.Error("reading changed it")
		}
		if written, err := file.Bytes(); err == nil {
			if _, err := parse(Place{}, written); err != nil {
				t.Errorf("it is written as %q: %v", written, err)
			}
		}
	})
}
