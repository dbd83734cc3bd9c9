package cluster

import (
	"maps"
	"slices"
	"strings"
)

// Labels is a label set written as "key=value,key=value,". Neither separator
// can occur in a label. Unlike a map, equal sets can share their memory. It
// satisfies labels.Labels.
type Labels string

func NewLabels(m map[string]string) Labels {
	var b strings.Builder
	for _, key := range slices.Sorted(maps.Keys(m)) {
		b.WriteString(key + "=" + m[key] + ",")
	}
	return Labels(b.String())
}

// All yields each key and value.
func (l Labels) All(yield func(key, value string) bool) {
	for label := range strings.SplitSeq(string(l), ",") {
		if key, value, ok := strings.Cut(label, "="); ok && !yield(key, value) {
			return
		}
	}
}

// Lookup returns the value of a key and whether it is present.
func (l Labels) Lookup(key string) (string, bool) {
	for s, from := string(l), 0; ; from++ {
		i := strings.Index(s[from:], key)
		if i < 0 || key == "" {
			return "", false
		}
		from += i
		if rest, ok := strings.CutPrefix(s[from+len(key):], "="); ok && (from == 0 || s[from-1] == ',') {
			value, _, _ := strings.Cut(rest, ",")
			return value, true
		}
	}
}

func (l Labels) Has(key string) bool {
	_, ok := l.Lookup(key)
	return ok
}

// Get returns the value of a key, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}
