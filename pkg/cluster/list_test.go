package cluster

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func encodePodList(tb testing.TB, podCount int) []byte {
	list := &corev1.PodList{ResourceVersion: "7", Items: slices.Repeat([]corev1.Pod{*newFullPod()}, podCount)}
	return slices.Concat([]byte(envelopePrefix), encodeObject(tb, &runtime.Unknown{APIVersion: "v1", Kind: "PodList", Raw: encodeObject(tb, list)}))
}

func readListFields(body []byte) (fields []string, _ error) {
	err := readList(bytes.NewReader(body), func(number protowire.Number, f message) error {
		fields = append(fields, fmt.Sprint(number, " ", string(f)))
		return nil
	})
	return fields, err
}

// A list that lacks an item would remove that object from the cache.
func TestTruncatedListIsAnError(t *testing.T) {
	body := encodePodList(t, 2)
	for size := range len(body) + 1 {
		if fields, err := readListFields(body[:size]); err == nil && len(fields) != 3 || err != nil && size == len(body) {
			t.Errorf("%d of %d bytes: got %d fields, %v", size, len(body), len(fields), err)
		}
	}
}

// FuzzReadList checks that readList never panics, and that it agrees with the generated decoder.
func FuzzReadList(f *testing.F) {
	f.Add(encodePodList(f, 0))
	f.Add(encodePodList(f, 2))
	f.Fuzz(func(t *testing.T, body []byte) {
		_, _ = readListFields(body)
		var envelope runtime.Unknown
		var list corev1.PodList
		if envelope.Unmarshal(bytes.TrimPrefix(body, []byte(envelopePrefix))) != nil || list.Unmarshal(envelope.Raw) != nil {
			return
		}
		expected := []string{"1 " + string(encodeObject(t, &list.ListMeta))}
		for _, pod := range list.Items {
			expected = append(expected, "2 "+string(encodeObject(t, &pod)))
		}
		envelope.Raw = encodeObject(t, &list) // The API server sends only the canonical encoding.
		if actual, err := readListFields(slices.Concat([]byte(envelopePrefix), encodeObject(t, &envelope))); err != nil || !slices.Equal(actual, expected) {
			t.Errorf("got %q, %v; expected %q", actual, err, expected)
		}
	})
}
