package leader

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// slowLock takes a second to return err from each update.
type slowLock struct {
	resourcelock.Interface
	err error
}

func (l *slowLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	time.Sleep(time.Second)
	return l.err
}

func TestTermEndsOneRenewDeadlineAfterTheLastSuccessfulRenewalWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lock := &slowLock{}
		term, endTerm := context.WithCancel(t.Context())
		f := &fence{Interface: lock, endTerm: endTerm}
		// An eviction uses a context like this one.
		request := context.WithoutCancel(context.WithValue(term, fenceKey{}, f))

		_ = f.Update(term, resourcelock.LeaderElectionRecord{})
		lock.err = errors.New("conflict")
		_ = f.Update(term, resourcelock.LeaderElectionRecord{})
		time.Sleep(renewDeadline - 2*time.Second)
		if err := CheckTerm(request); err != nil {
			t.Errorf("got %v at the renew deadline, expected no error", err)
		}
		time.Sleep(time.Millisecond)
		if err := CheckTerm(request); !errors.Is(err, errLeaseExpired) || term.Err() == nil {
			t.Errorf("got %v and term error %v after the renew deadline", err, term.Err())
		}
		if err := CheckTerm(t.Context()); err != nil {
			t.Errorf("got %v outside a term, expected no error", err)
		}
	})
}
