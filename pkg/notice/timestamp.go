package notice

import (
	"strconv"
	"strings"
	"time"
)

// timeLayouts are the unambiguous formats of a time. One without a zone is UTC,
// as every time from AWS is. Zone names other than GMT and UTC are left out:
// Go would read them as UTC and be wrong by hours.
var timeLayouts = []string{
	time.RFC3339,
	"2006-01-02T15:04:05Z0700",
	"2006-01-02T15:04:05",
	"2006-01-02 15:04:05Z07:00",
	"2006-01-02 15:04:05 Z0700",
	"2006-01-02 15:04:05",
	"Mon, 2 Jan 2006 15:04:05 Z0700",
	"Mon, 2 Jan 2006 15:04:05",
	"2 Jan 2006 15:04:05",
}

// timestamp is a JSON time. It is left zero if it cannot be read, so that the
// caller decides whether the notice requires it.
type timestamp struct {
	time.Time
	text string
}

func (t *timestamp) UnmarshalJSON(raw []byte) error {
	t.text = unquote(raw)
	s := strings.ToUpper(normalize(t.text))
	s = strings.TrimSuffix(strings.TrimSuffix(s, " GMT"), " UTC")
	for _, layout := range timeLayouts {
		if parsed, err := time.Parse(layout, s); err == nil && parsed.Year() > 2000 && parsed.Year() < 3000 {
			t.Time = parsed.UTC()
			return nil
		}
	}
	// Ten digits are seconds since 1970, and thirteen are milliseconds.
	switch n, _ := strconv.ParseFloat(s, 64); {
	case n >= 1e9 && n < 1e10:
		t.Time = time.Unix(int64(n), 0).UTC()
	case n >= 1e12 && n < 1e13:
		t.Time = time.UnixMilli(int64(n)).UTC()
	}
	return nil
}
