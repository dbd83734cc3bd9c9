package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/availability"
	"github.com/spotdrain/spotdrain/pkg/cloud"
	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/drain"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

const awsTimeout = 15 * time.Second

// Drill is a rehearsal of a notice on some Nodes.
type Drill struct {
	*clusterView
	account cloud.Account
	// lease stores the drill if there is no queue.
	lease   types.NamespacedName
	sources config.Sources
	nodes   DrillResult
}

// DrillResult has an entry for each Node.
type DrillResult []*DrillNode

type DrillNode struct {
	Node     string            `json:"node"`
	Instance notice.InstanceID `json:"instance"`
	// Availability is nil unless the drill has been followed to its end.
	Availability *availability.Report `json:"availability,omitempty"`
	// RemainingPods had not been signalled when the drill ended.
	RemainingPods []string `json:"remainingPods,omitempty"`

	// pods are those that had to leave at the start.
	pods         []*cluster.Pod
	interruption *availability.Interruption
}

// PlanDrill finds the named Nodes' instances.
func PlanDrill(ctx context.Context, installation *Installation, sources config.Sources, account cloud.Account, names []string) (*Drill, error) {
	v, err := newClusterView(installation.target, labels.Everything())
	if err != nil {
		return nil, err
	}
	v.cache.MatchByAgent = sources.IsAgentsOnly()
	if err := v.client.LoadNodes(ctx); err != nil {
		return nil, err
	}
	var matchErr error // It matters only if a named Node has no instance.
	if sources.Queue {
		matchErr = v.matchNodes(ctx, account, cloud.Tags{})
	}
	d := &Drill{clusterView: v, account: account, lease: installation.Lease, sources: sources}
	for _, name := range names {
		switch n := v.cache.GetNode(normalizeNodeName(name)); {
		case n == nil:
			return nil, fmt.Errorf("node %q not found", name)
		case n.Instance == "":
			return nil, errors.Join(fmt.Errorf("node %s is not an EC2 instance: its providerID is %q, and its address identifies none", n.Name, n.ProviderID), matchErr)
		case !slices.ContainsFunc(d.nodes, func(other *DrillNode) bool { return other.Node == n.Name }):
			d.nodes = append(d.nodes, &DrillNode{Node: n.Name, Instance: n.Instance})
		}
	}
	return d, nil
}

// Confirm lists the pods and prompts on out, and returns an error unless the response on in is yes.
func (d *Drill) Confirm(ctx context.Context, in io.Reader, out io.Writer) error {
	if err := d.client.LoadPods(ctx, ""); err != nil {
		return err
	}
	var t text
	t.addLine("A drill cordons these nodes for two minutes and really evicts their pods:")
	for _, n := range d.nodes {
		t.addLine(fmt.Sprintf("%s (%s)", n.Node, n.Instance))
		for _, pod := range d.listMovablePods(n.Node) {
			t.addIndented(pod.String() + " " + departureWarnings[drain.GetDeparture(pod)])
		}
	}
	if _, err := fmt.Fprint(out, t.String(), "Go on? [y/N] "); err != nil {
		return err
	}
	response := make(chan string, 1)
	go func() {
		line, err := bufio.NewReader(in).ReadString('\n')
		if err != nil {
			_, _ = fmt.Fprintln(out)
		}
		response <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case line := <-response:
		if line == "y" || line == "yes" {
			return nil
		}
	case <-ctx.Done():
	}
	return errors.New("not confirmed, so nothing was sent; --yes skips the question")
}

var departureWarnings = map[drain.Departure]string{
	drain.Saved:        "will move.",
	drain.NoController: "WILL NOT COME BACK: it has no controller.",
	drain.JobCutOff:    "WILL BE CUT OFF: its Job counts it as failed.",
}

func (r DrillResult) writeText(t *text) {
	for _, n := range r {
		if n.Availability == nil {
			t.addLine(fmt.Sprintf("Sent a drill for node %s (%s).", n.Node, n.Instance))
			continue
		}
		t.addLine(fmt.Sprintf("The drill of %s cost %g Ready-seconds.", n.Node, n.Availability.ReadySecondsLost))
		t.addIndented(n.Availability.ListCosts()...)
		for _, pod := range n.RemainingPods {
			t.addIndented("Pod " + pod + " had not left. A real interruption would evict it at its eviction deadline or, if it is blocked, lose it.")
		}
	}
	if r[0].Availability == nil {
		t.addLine("Follow it with: spotdrain status --watch")
	} else {
		t.addLine("The daemon removes its cordon two minutes after the start.")
	}
}
