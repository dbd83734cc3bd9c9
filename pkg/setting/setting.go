// Package setting reads the text of a setting as people write it. Both binaries
// use it, so it needs only the standard library.
package setting

import (
	"strings"
	"unicode"
)

// quotePairs includes the typographic quotes that a document or a chat substitutes.
var quotePairs = [][2]string{{`"`, `"`}, {"'", "'"}, {"“", "”"}, {"‘", "’"}}

// Trim removes the spaces, the invisible characters and one pair of quotes
// around a value. Env files and ConfigMaps pass them on, where a shell would not.
func Trim(value string) string {
	isPadding := func(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }
	value = strings.TrimFunc(value, isPadding)
	for _, pair := range quotePairs {
		if rest, ok := strings.CutPrefix(value, pair[0]); ok && strings.HasSuffix(rest, pair[1]) {
			return strings.TrimFunc(strings.TrimSuffix(rest, pair[1]), isPadding)
		}
	}
	return value
}

// SplitList splits a value at commas and spaces.
func SplitList(value string) []string {
	return strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
