package verify

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// An Age is a length of time, written like "90m", "12h" or "7d".
type Age time.Duration

func (a Age) String() string {
	if day := Age(24 * time.Hour); a > 0 && a%day == 0 {
		return strconv.FormatInt(int64(a/day), 10) + "d"
	}
	return time.Duration(a).String()
}

// MarshalText returns the written form.
func (a Age) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText accepts a positive length of time.
func (a *Age) UnmarshalText(text []byte) error {
	s := string(text)
	if days, err := strconv.ParseUint(strings.TrimSuffix(s, "d"), 10, 16); err == nil && strings.HasSuffix(s, "d") {
		s = strconv.FormatUint(days*24, 10) + "h"
	}
	d, err := time.ParseDuration(s)
	if err != nil || d <= 0 {
		return fmt.Errorf("%.40q is not a length of time, such as 12h or 7d", text)
	}
	*a = Age(d)
	return nil
}
