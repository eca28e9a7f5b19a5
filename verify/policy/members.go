package policy

import (
	"strings"

	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
)

// caseAware hands a call's arguments to CEL. A server that ignores case takes "URL" for "url", so
// a condition that asks for a member fails if the object has it in another case.
type caseAware struct{}

func (a caseAware) NativeToValue(v any) ref.Val {
	switch v := v.(type) {
	case map[string]any:
		return &members{types.NewStringInterfaceMap(a, v), v}
	case []any:
		return types.NewDynamicList(a, v)
	}
	return types.DefaultTypeAdapter.NativeToValue(v)
}

type members struct {
	traits.Mapper
	object map[string]any
}

// ambiguous returns nil if no other member could be taken for key.
func (m *members) ambiguous(key ref.Val) ref.Val {
	wanted, ok := key.(types.String)
	if !ok {
		return nil
	}
	for name := range m.object {
		if name != string(wanted) && strings.EqualFold(name, string(wanted)) {
			return types.NewErr("%.80q differs only in case from %.80q, which the rule reads", name, string(wanted))
		}
	}
	return nil
}

func (m *members) Find(key ref.Val) (ref.Val, bool) {
	if err := m.ambiguous(key); err != nil {
		return err, true
	}
	return m.Mapper.Find(key)
}

func (m *members) Get(key ref.Val) ref.Val {
	if err := m.ambiguous(key); err != nil {
		return err
	}
	return m.Mapper.Get(key)
}

func (m *members) Contains(key ref.Val) ref.Val {
	if err := m.ambiguous(key); err != nil {
		return err
	}
	return m.Mapper.Contains(key)
}
