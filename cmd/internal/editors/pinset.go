package editors

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/lock"
)

// A pinSet has the pins of one lockfile, and finds those for an entry without looking at the others.
type pinSet struct {
	pins []lock.Pin
	// These hold indexes of pins: by name in lower case, by the keys that look like the name, and by each text of the
	// launch.
	byName        map[string]int
	byKey, byText map[string][]int
	// lastNumber has the number that was last added to each name, to set an unsigned pin apart from others.
	lastNumber map[manifest.Name]int
}

// maxCandidates bounds how many pins with similar names, and how many with similar launches, one entry is compared
// with. An entry whose pin is not among them counts as unpinned.
const maxCandidates = 32

// pinSets has the pins of each lockfile, by its path.
type pinSets map[string]*pinSet

// read returns a lockfile's pins, and reads the file only the first time.
func (sets *pinSets) read(file string) (pins *pinSet, err error) {
	if *sets == nil {
		*sets = pinSets{}
	}
	if (*sets)[file] == nil {
		(*sets)[file], err = readPinSet(file)
	}
	return (*sets)[file], err
}

// readPinSet reads a lockfile. A missing one has no pins.
func readPinSet(file string) (*pinSet, error) {
	pins, err := lock.Read(file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	set := &pinSet{byName: map[string]int{}, byKey: map[string][]int{}, byText: map[string][]int{}}
	set.lastNumber = map[manifest.Name]int{}
	for _, pin := range pins {
		set.add(pin, true)
	}
	return set, nil
}

// add adds a pin whose name is new. Unless it is shared, it suits only an entry whose key looks like its name.
func (s *pinSet) add(pin lock.Pin, shared bool) {
	if _, known := s.lookup(pin.Name); known {
		return
	}
	i := len(s.pins)
	s.pins, s.byName[pin.Name.Lower()] = append(s.pins, pin), i
	for _, key := range keysLike(pin.Name) {
		s.byKey[key] = append(s.byKey[key], i)
	}
	if shared {
		for _, text := range slices.Compact(slices.Sorted(slices.Values(launchTexts(pin.Launch)))) {
			s.byText[text] = append(s.byText[text], i)
		}
	}
}

func (s *pinSet) lookup(name manifest.Name) (lock.Pin, bool) {
	if i, ok := s.byName[name.Lower()]; ok {
		return s.pins[i], true
	}
	return lock.Pin{}, false
}

// unusedName returns a name for an unsigned pin of the entry with that key.
func (s *pinSet) unusedName(key string) manifest.Name {
	base := manifest.Name("local/" + slug(key))
	for name := base; ; name = manifest.Name(fmt.Sprintf("%s-%d", base, s.lastNumber[base])) {
		if _, taken := s.lookup(name); !taken {
			return name
		}
		s.lastNumber[base] = max(s.lastNumber[base], 1) + 1
	}
}

// named returns the first pin whose name looks like an entry's key.
func (s *pinSet) named(key string) (lock.Pin, bool) {
	if found := s.byKey[strings.ToLower(slug(key))]; len(found) > 0 {
		return s.pins[found[0]], true
	}
	return lock.Pin{}, false
}

// find returns the first pin that the test accepts, among those that could have the launch of an entry. Such a pin has
// every text of the launch that holds no placeholder.
func (s *pinSet) find(key string, l lock.Launch, test func(lock.Pin) bool) (lock.Pin, bool) {
	// Every launch has an empty command or an empty URL, and so an empty text.
	candidates := s.byText[""]
	for _, text := range launchTexts(l) {
		if having := s.byText[text]; !strings.Contains(text, "${") && len(having) < len(candidates) {
			candidates = having
		}
	}
	for _, indexes := range [][]int{s.byKey[strings.ToLower(slug(key))], candidates} {
		for _, i := range indexes[:min(len(indexes), maxCandidates)] {
			if test(s.pins[i]) {
				return s.pins[i], true
			}
		}
	}
	return lock.Pin{}, false
}

// keysLike returns the keys that look like the name of a pin, in lower case. An unsigned pin's name may end in a number
// that sets it apart from another.
func keysLike(name manifest.Name) []string {
	product := strings.ToLower(keyFor(name))
	keys := []string{product, strings.ToLower(slug(string(name)))}
	if key, numbered := strings.CutSuffix(strings.TrimRight(product, "0123456789"), "-"); numbered &&
		name.Namespace() == "local" {
		keys = append(keys, key)
	}
	return keys
}

// keyMatchesName reports whether an entry's key looks like the name of this pin.
func keyMatchesName(key string, name manifest.Name) bool {
	return slices.Contains(keysLike(name), strings.ToLower(slug(key)))
}
