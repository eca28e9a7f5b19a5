package lock

import (
	"fmt"
	"regexp"
	"sync"
)

// Guard is what a pin asks of a guard. The zero value is the strictest.
type Guard struct {
	// OnChange takes the place of the trust file's choice.
	OnChange OnChange `json:"onChange,omitempty"`
	// Methods pass in both directions, unchecked, though the guard does not know them.
	Methods []string `json:"methods,omitempty"`
	// AllowUndeclared lets a call have arguments that the tool's schema does not mention.
	AllowUndeclared bool `json:"allowUndeclared,omitzero"`
}

// OnChange says what a guard does when a live definition differs from the signed one.
type OnChange string

// The choices, from the strictest.
const (
	// Block refuses the whole server until it is pinned again.
	Block OnChange = "block"
	// Withhold hides the one definition, and refuses calls to it.
	Withhold OnChange = "withhold"
	// ServeSigned shows the signed text, and lets calls through.
	ServeSigned OnChange = "serve-signed"
)

// UnmarshalText accepts the three choices.
func (c *OnChange) UnmarshalText(text []byte) error {
	choice := OnChange(text)
	if choice != Block && choice != Withhold && choice != ServeSigned {
		return fmt.Errorf("%.40q is none of %s, %s and %s", text, Block, Withhold, ServeSigned)
	}
	*c = choice
	return nil
}

var methodName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w$./:-]{1,128}$`) })

func (g Guard) check() error {
	for _, method := range g.Methods {
		if !methodName().MatchString(method) {
			return fmt.Errorf("%.40q is not the name of a method, such as skills/list", method)
		}
	}
	if g.OnChange == "" {
		return nil
	}
	return g.OnChange.UnmarshalText([]byte(g.OnChange))
}
