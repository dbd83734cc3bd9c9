package noticestore

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/logs"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// fakeLease is the annotation that the stores of a test share.
type fakeLease struct {
	mu         sync.Mutex // Guards the fields below.
	text       string
	err        error
	writeCount int
}

func (l *fakeLease) update(_ context.Context, edit func(string) string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.writeCount++; l.err == nil {
		l.text = edit(l.text)
	}
	return l.err
}

func (l *fakeLease) setError(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.err = err
}

func (l *fakeLease) getText() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text
}

func (l *fakeLease) assertEntries(t *testing.T, expected ...Entry) {
	t.Helper()
	if got, err := Decode(l.getText()); err != nil || !slices.Equal(got, expected) {
		t.Errorf("got error %v and entries %+v, expected %+v", err, got, expected)
	}
}

// startStore returns a running store, and the number of entries that it has adopted.
func (l *fakeLease) startStore(t *testing.T) (*Store, *atomic.Int64) {
	var adoptedCount atomic.Int64
	s := New(l.update, func(Entry) { adoptedCount.Add(1) }, logs.NewNop())
	go s.Run(t.Context())
	return s, &adoptedCount
}

func newEntry(index int, kind notice.Kind, nodeName string) Entry {
	now := time.Now().UTC()
	return Entry{
		MessageID: strconv.Itoa(index), SentAt: now, NodeName: nodeName, Expiry: now.Add(3 * time.Minute),
		Notice: notice.Notice{Kind: kind, Instance: notice.InstanceID(fmt.Sprintf("i-%017x", index)), Time: now},
	}
}

func formatAnnotation(version int, entries string) string {
	var compressed bytes.Buffer
	writer := gzip.NewWriter(&compressed)
	_, _ = writer.Write([]byte(entries))
	_ = writer.Close()
	return fmt.Sprintf(`{"v":%d,"notices":%q}`, version, base64.StdEncoding.EncodeToString(compressed.Bytes()))
}

func TestFormat1IsReadable(t *testing.T) {
	at := time.Date(2027, time.January, 4, 10, 0, 0, 0, time.UTC)
	got, err := Decode(formatAnnotation(1, `[
		{"message":"m","sent":"2027-01-04T10:00:00Z","node":"n","expiry":"2027-01-04T10:00:00Z","future":1,"notice":{
			"Kind":"maintenance","Instance":"i-1","ID":"e","Time":"2027-01-04T10:00:00Z","Deadline":"2027-01-04T10:00:00Z",
			"Ref":"r","Group":"g","WarmPool":true,"WindowEnd":"2027-01-04T10:00:00Z","Disruptive":true,"Closed":true}},
		{"notice":{"Kind":"unknown","Instance":"i-1"}}, {"notice":{"Kind":"spot","Instance":"cordon-barrier"}}, {"notice":{"Kind":"spot"}}]`))
	expected := Entry{MessageID: "m", SentAt: at, NodeName: "n", Expiry: at, Notice: notice.Notice{
		Kind: notice.Maintenance, Instance: "i-1", ID: "e", Time: at, Deadline: at, Ref: "r", Group: "g", WarmPool: true, WindowEnd: at, Disruptive: true, Closed: true,
	}}
	if err != nil || !slices.Equal(got, []Entry{expected}) {
		t.Errorf("got error %v and entries %+v, expected only %+v", err, got, expected)
	}
}

func TestUnreadableAnnotationIsReplaced(t *testing.T) {
	for _, text := range []string{"{", "{}", `{"v":1,"notices":"AAAA"}`, formatAnnotation(1, "["), formatAnnotation(2, "[]")} {
		synctest.Test(t, func(t *testing.T) {
			if _, err := Decode(text); err == nil {
				t.Errorf("Decode(%q) returned no error", text)
			}
			lease, e := &fakeLease{text: text}, newEntry(1, notice.Spot, "")
			s, _ := lease.startStore(t)
			s.Add(e, nil)
			synctest.Sleep(time.Second)
			lease.assertEntries(t, e)
		})
	}
}

func TestEntryIsAcknowledgedOnceStoredOrDenied(t *testing.T) {
	for name, result := range map[string]error{"stored": nil, "denied": apierrors.NewForbidden(corev1.Resource("leases"), "", errors.New("denied"))} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lease := &fakeLease{err: errors.New("connection refused")}
				s, _ := lease.startStore(t)
				var count atomic.Int64
				for range 2 { // The second is a redelivery.
					s.Add(newEntry(1, notice.Spot, ""), func() { count.Add(1) })
					if synctest.Sleep(time.Minute); count.Load() != 0 {
						t.Error("the entry was acknowledged while the write failed")
					}
				}
				lease.setError(result)
				if synctest.Sleep(time.Minute); count.Load() != 2 {
					t.Errorf("got %d acknowledgements, expected 2", count.Load())
				}
			})
		})
	}
}

func TestReplicasShareEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, unmatched, matched := &fakeLease{}, newEntry(1, notice.Spot, ""), newEntry(1, notice.Spot, "node")
		first, firstAdopted := lease.startStore(t)
		second, secondAdopted := lease.startStore(t)

		first.Add(unmatched, nil)
		synctest.Sleep(time.Second)
		for range 2 {
			first.Observe(lease.getText())
			second.Observe(lease.getText())
		}
		if firstAdopted.Load() != 0 || secondAdopted.Load() != 1 {
			t.Errorf("the replicas adopted %d and %d entries, expected 0 and 1", firstAdopted.Load(), secondAdopted.Load())
		}

		// A replica that has not seen the Node can neither remove nor downgrade the entry.
		first.Add(matched, nil)
		second.Remove(unmatched)
		synctest.Sleep(time.Minute)
		second.Add(unmatched, nil)
		synctest.Sleep(time.Hour)
		lease.assertEntries(t, matched)

		second.Remove(matched)
		synctest.Sleep(time.Minute)
		lease.assertEntries(t)
	})
}

func TestEntryWithoutANodeExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lease, matched := &fakeLease{}, newEntry(1, notice.Spot, "node")
		s, _ := lease.startStore(t)
		s.Add(matched, nil)
		s.Add(newEntry(2, notice.Spot, ""), nil)

		synctest.Sleep(4 * time.Minute)
		s.Observe(lease.getText())

		synctest.Sleep(time.Minute)
		lease.assertEntries(t, matched)
	})
}

func TestFloodIsBoundedAndDisplacesOnlyLowerPriorities(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const batchCount, batchInterval = 300, 20 * time.Millisecond
		lease, matched, spot := &fakeLease{}, newEntry(-1, notice.Maintenance, "node"), newEntry(-2, notice.Spot, "")
		matched.Notice.Instance, spot.Notice.Instance = "i-a", "i-b"
		s, _ := lease.startStore(t)
		s.Add(matched, nil)
		s.Add(spot, nil)

		var acknowledgedCount atomic.Int64
		for batch := range batchCount {
			for i := range 10 {
				s.Add(newEntry(10*batch+i, notice.Maintenance, ""), func() { acknowledgedCount.Add(1) })
			}
			synctest.Sleep(batchInterval)
		}
		if acknowledgedCount.Load() != 10*batchCount {
			t.Errorf("%d entries were acknowledged, expected all %d", acknowledgedCount.Load(), 10*batchCount)
		}

		synctest.Sleep(time.Second)
		entries, _ := Decode(lease.getText())
		if len(entries) != MaxEntries || entries[0] != matched || entries[1] != spot || len(s.List(newEntry(10*batchCount-1, "", "").Notice.Instance)) != 1 {
			t.Errorf("got %d entries, expected %d with this cluster's, the spot notice and the newest", len(entries), MaxEntries)
		}
		if limit := writeBurst + writesPerSecond*7; lease.writeCount > limit {
			t.Errorf("got %d writes, expected at most %d", lease.writeCount, limit)
		}
	})
}

func TestIncompressibleEntriesStayWithinTheSizeLimit(t *testing.T) {
	set := entrySet{}
	for i := range MaxEntries {
		e := newEntry(i, notice.TerminateHook, "")
		for range 19 {
			e.Notice.Ref += rand.Text()
		}
		set[e.getKey()] = e
	}
	if text, count := encodeEntries(set); len(text) > maxTextSize || count == 0 {
		t.Errorf("got %d entries in %d bytes, expected some in at most %d", count, len(text), maxTextSize)
	}
}

func TestPendingEntriesAreWrittenAtShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lease fakeLease
		store, entry := New(lease.update, func(Entry) {}, logs.NewNop()), newEntry(1, notice.Spot, "")
		store.Add(entry, nil)
		<-store.dirty
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		store.Run(ctx)
		lease.assertEntries(t, entry)
	})
}
