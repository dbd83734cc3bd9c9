package cluster

import (
	"bytes"
	"errors"
	"unique"

	"google.golang.org/protobuf/encoding/protowire"
)

// message is protobuf that is read in place. The generated decoders build a
// whole pod or Node for each watch event, which would be most of a storm's CPU
// (see BenchmarkDecode); this skips the fields that spotdrain does not need.
// Field numbers come from each group's generated.proto, and never change.
type message []byte

// fields yields each field's number and content. It stops at malformed input,
// which the API server does not send.
func (m message) fields(yield func(protowire.Number, message) bool) {
	for len(m) > 0 {
		number, kind, n := protowire.ConsumeTag(m)
		if n < 0 {
			return
		}
		m = m[n:]
		var content []byte
		if kind == protowire.BytesType {
			content, n = protowire.ConsumeBytes(m)
		} else if n = protowire.ConsumeFieldValue(number, kind, m); n >= 0 {
			content = m[:n]
		}
		if n < 0 || !yield(number, content) {
			return
		}
		m = m[n:]
	}
}

// getField returns the first field with a number, or nil.
func (m message) getField(number protowire.Number) message {
	for n, content := range m.fields {
		if n == number {
			return content
		}
	}
	return nil
}

func (m message) toInt() int64 {
	v, _ := protowire.ConsumeVarint(m)
	return int64(v)
}

func (m message) equals(s string) bool { return string(m) == s }

// intern returns the content as a string that shares its memory with recent
// equal strings, because sibling pods arrive together and differ little.
func (m message) intern() string { return unique.Make(string(m)).Value() }

const envelopePrefix = "k8s\x00"

var errNotProtobuf = errors.New("the API server did not respond in protobuf")

// unwrapObject takes an object out of Kubernetes' envelope, a runtime.Unknown.
func unwrapObject(body []byte) (message, error) {
	unknown, ok := bytes.CutPrefix(body, []byte(envelopePrefix))
	if !ok {
		return nil, errNotProtobuf
	}
	return message(unknown).getField(2), nil
}
