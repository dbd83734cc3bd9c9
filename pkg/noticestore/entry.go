package noticestore

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

const (
	// Version is the format that this release writes.
	Version = 1

	// MaxEntries and maxTextSize keep the Lease small, since each renewal rewrites it.
	MaxEntries  = 1000
	maxTextSize = 128 << 10
	// maxDecodedSize is more than MaxEntries notices with the longest fields need.
	maxDecodedSize = 8 << 20
)

// Entry is one stored notice. The field names of notice.Notice are part of the format.
type Entry struct {
	MessageID string        `json:"message"`
	SentAt    time.Time     `json:"sent"`
	Notice    notice.Notice `json:"notice"`
	// NodeName is set once the instance is known to be this cluster's. Until
	// then the entry is dropped at Expiry.
	NodeName string    `json:"node"`
	Expiry   time.Time `json:"expiry"`
}

type key struct {
	messageID string
	instance  notice.InstanceID
}

type entrySet map[key]Entry

func (e Entry) getKey() key { return key{e.MessageID, e.Notice.Instance} }

// supersedes reports whether e names a Node and other does not.
func (e Entry) supersedes(other Entry) bool { return e.NodeName != "" && other.NodeName == "" }

// IsExpired reports whether the entry has stopped waiting for its Node.
func (e Entry) IsExpired(now time.Time) bool { return e.NodeName == "" && now.After(e.Expiry) }

// compareByPriority puts this cluster's notices first, then the kinds that a
// new instance gets, and within each the newest.
func compareByPriority(a, b Entry) int {
	getRank := func(e Entry) int {
		switch kind := e.Notice.Kind; {
		case e.NodeName != "":
			return 0
		case kind == notice.Maintenance, kind == notice.Stop, kind == notice.Start:
			return 2
		default:
			return 1
		}
	}
	return cmp.Or(cmp.Compare(getRank(a), getRank(b)), b.SentAt.Compare(a.SentAt),
		cmp.Compare(a.MessageID, b.MessageID), cmp.Compare(a.Notice.Instance, b.Notice.Instance))
}

func (s entrySet) sortByPriority() []Entry {
	return slices.SortedFunc(maps.Values(s), compareByPriority)
}

type annotation struct {
	Version int `json:"v"`
	// Notices is a JSON array of Entry, compressed with gzip.
	Notices []byte `json:"notices"`
}

// compressors are reused because each allocates about a megabyte.
var compressors = sync.Pool{New: func() any {
	writer, _ := gzip.NewWriterLevel(nil, gzip.BestSpeed) // The level is valid.
	return writer
}}

// encodeEntries returns the annotation for as many entries as fit, by priority, and their number.
func encodeEntries(set entrySet) (text string, count int) {
	entries, writer := set.sortByPriority(), compressors.Get().(*gzip.Writer)
	defer compressors.Put(writer)
	for count = min(len(entries), MaxEntries); count > 0; count = count * 3 / 4 {
		var compressed bytes.Buffer
		writer.Reset(&compressed)
		// These fail only for years that notice.Parse refuses.
		_ = json.MarshalWrite(writer, entries[:count], json.OmitZeroStructFields(true), jsontext.AllowInvalidUTF8(true))
		_ = writer.Close()
		if data, _ := json.Marshal(annotation{Version, compressed.Bytes()}); len(data) <= maxTextSize {
			return string(data), count
		}
	}
	return "", 0
}

// AppendEntries returns the annotation text with entries added. Like a Store, it replaces one that it cannot read.
func AppendEntries(text string, entries []Entry) string {
	stored, _ := Decode(text)
	set := entrySet{}
	for _, e := range append(stored, entries...) {
		set[e.getKey()] = e
	}
	text, _ = encodeEntries(set)
	return text
}

// Decode returns the entries in an annotation.
func Decode(text string) ([]Entry, error) {
	if text == "" {
		return nil, nil
	}
	var stored annotation
	if err := json.Unmarshal([]byte(text), &stored); stored.Version > Version || err == nil && stored.Version != Version {
		return nil, fmt.Errorf("it has format %d, and this release reads format %d", stored.Version, Version)
	} else if err != nil {
		return nil, err
	}
	reader, err := gzip.NewReader(bytes.NewReader(stored.Notices))
	if err != nil {
		return nil, err
	}
	var entries []Entry
	if err := json.UnmarshalRead(io.LimitReader(reader, maxDecodedSize), &entries); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e Entry) bool {
		id := e.Notice.Instance
		return id == "" || notice.ParseInstanceID(string(id)) != id || !slices.Contains(notice.Kinds, e.Notice.Kind)
	}), nil
}
