package drain

import (
	"context"
	"fmt"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/spotdrain/spotdrain/pkg/cluster"
)

func TestPDBStatusGivesTheCause(t *testing.T) {
	for expected, c := range map[string]struct {
		pdb     cluster.PDB
		unready bool
	}{
		`PDB web failed to sync: "no \"scale\"\n"`:                                                  {pdb: cluster.PDB{DesiredHealthy: 2, Reason: policyv1.SyncFailedReason, Message: "no \"scale\"\n"}},
		"PDB web needs 2 healthy pods and has 2":                                                    {pdb: cluster.PDB{CurrentHealthy: 2, DesiredHealthy: 2, Reason: "Other", Message: "text"}},
		"PDB web needs 2 healthy pods and has 1, and lacks unhealthyPodEvictionPolicy: AlwaysAllow": {pdb: cluster.PDB{CurrentHealthy: 1, DesiredHealthy: 2}, unready: true},
		`PDB web allows no disruption ("Other"): "text"`:                                            {pdb: cluster.PDB{CurrentHealthy: 3, DesiredHealthy: 2, Reason: "Other", Message: "text"}},
		"PDB web allows no disruption and gives no cause":                                           {pdb: cluster.PDB{DisruptionsAllowed: -1}},
		"PDB web has not been processed by its controller yet":                                      {pdb: cluster.PDB{DisruptionsAllowed: 1, Unprocessed: true}},
	} {
		c.pdb.Name = "web"
		if actual := predictBlock(&cluster.Pod{Ready: !c.unready}, []*cluster.PDB{&c.pdb}); actual.Detail != expected || actual.Cause.GetRemedy() == "" {
			t.Errorf("got %+v, expected %s", actual, expected)
		}
	}
	for _, b := range []*cluster.PDB{{DisruptionsAllowed: 1}, {AlwaysAllow: true, DesiredHealthy: 2}, {CurrentHealthy: 2, DesiredHealthy: 2}} {
		if actual := predictBlock(&cluster.Pod{}, []*cluster.PDB{b}); actual != (Block{}) {
			t.Errorf("%+v blocks a pod that is not Ready: %+v", b, actual)
		}
	}
}

func newStatusError(code, retryAfter int32, cause metav1.CauseType) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Details: &metav1.StatusDetails{RetryAfterSeconds: retryAfter, Causes: []metav1.StatusCause{{Type: cause}}}}}
}

func TestResponsesAreClassifiedByStatusAndCause(t *testing.T) {
	for i, c := range []struct {
		err      error
		expected Cause
	}{
		{newStatusError(429, 10, policyv1.DisruptionBudgetCause), PDBRefused},
		{newStatusError(403, 0, policyv1.DisruptionBudgetCause), PDBRefused},
		{newStatusError(429, 1, ""), Throttled},
		{newStatusError(429, 0, ""), Refused},
		{newStatusError(403, 0, corev1.NamespaceTerminatingCause), NamespaceTerminating},
		{newStatusError(400, 0, ""), Refused},
		{newStatusError(401, 0, ""), APIError},
		{newStatusError(409, 0, ""), APIError},
		{newStatusError(504, 10, ""), APIError},
		{context.DeadlineExceeded, APIError},
	} {
		if actual := classifyError(c.err).Cause; actual != c.expected {
			t.Errorf("case %d: got %s, expected %s", i, actual, c.expected)
		}
	}
}

func TestSummaryIsGroupedShortAndStable(t *testing.T) {
	pods := []BlockedPod{{Pod: &cluster.Pod{Meta: cluster.Meta{Namespace: "a", Name: "db"}}, Block: Block{Cause: Throttled, Detail: "busy"}}}
	for i := range 5 {
		pods = append(pods, BlockedPod{Pod: &cluster.Pod{Meta: cluster.Meta{Namespace: "b", Name: fmt.Sprint("web-", i)}}, Block: Block{Cause: PDBNeedsPods, PDB: "web", Detail: "short"}})
	}
	for range 2 {
		if actual, expected := Summarize(pods), "b/web-0, b/web-1, b/web-2 and 2 more (BudgetNeedsPods): short; a/db (Throttled): busy"; actual != expected {
			t.Errorf("got %s", actual)
		}
		slices.Reverse(pods)
	}
}
