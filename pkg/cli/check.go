package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/config"
	"github.com/spotdrain/spotdrain/pkg/delivery"
)

// CheckOptions are the options of Check besides the daemon's settings.
type CheckOptions struct {
	Installation *Installation
	// Namespace, unless empty, limits the workloads that are reported.
	Namespace string
	// QueueNamed is set if the user named the queue, and did not leave it to the daemon's status.
	QueueNamed bool
	// EvictionRate is the assumed capacity of the API server, in evictions per second.
	EvictionRate int
}

type checker struct {
	*clusterView
	config  config.Config
	options CheckOptions
	// podsIncomplete is set if only the pods of options.Namespace could be listed.
	podsIncomplete bool

	mu sync.Mutex // Guards the result's Findings and Path.
	CheckResult
}

// Check examines the path of a notice, and what one would do to each workload,
// under the daemon's settings. It only reads, and never receives a message.
func Check(ctx context.Context, cfg config.Config, options CheckOptions) (*CheckResult, error) {
	v, err := newClusterView(cfg.Cluster, cfg.Selector)
	if err != nil {
		return nil, err
	}
	v.cache.MatchByAgent = cfg.Sources.IsAgentsOnly()
	c := &checker{clusterView: v, config: cfg, options: options, Findings: []Finding{}, Workloads: []Prediction{}, listsEveryName: options.Namespace != ""}
	var nodes []*cluster.Node
	var state awsState
	group, reading := errgroup.WithContext(ctx)
	group.Go(func() error { c.checkLeader(reading); return nil })
	group.Go(func() error { return c.checkPermissions(reading) })
	group.Go(func() error { return c.loadPods(reading) })
	group.Go(func() (err error) {
		if nodes, err = c.checkNodes(reading); err == nil && cfg.Account.QueueURL != "" {
			state, err = c.readAWS(reading, nodes)
		}
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	if cfg.Sources.Agents {
		c.checkAgents(nodes)
	}
	switch {
	case !cfg.Sources.Queue:
	case cfg.Account.QueueURL == "":
		c.skipAWS()
	default:
		c.checkInstances(ctx, state, nodes)
		c.checkDelivery(state)
	}
	forecasts, err := c.checkPods(ctx, nodes)
	if err == nil {
		err = c.checkStorm(ctx, forecasts)
	}
	c.summarizeFindings()
	return &c.CheckResult, err
}

// loadPods lists every pod if it may, since spare capacity depends on those of other namespaces.
func (c *checker) loadPods(ctx context.Context) error {
	err := c.client.LoadPods(ctx, "")
	if c.podsIncomplete = apierrors.IsForbidden(err) && c.options.Namespace != ""; c.podsIncomplete {
		return c.client.LoadPods(ctx, c.options.Namespace)
	}
	return err
}

// checkNodes returns the Nodes that a notice can reach.
func (c *checker) checkNodes(ctx context.Context) ([]*cluster.Node, error) {
	if err := c.client.LoadNodes(ctx); err != nil {
		return nil, err
	}
	if c.config.Account.QueueURL != "" {
		if err := c.matchNodes(ctx, c.config.Account, c.config.Tags); err != nil {
			c.addFinding(Warning, Access, "EC2", "Nodes could not be matched to instances by address: "+err.Error(), "Allow ec2:DescribeInstances.")
		}
	}
	nodes, unmatched := c.listNodes(), c.cache.ListNodesWithoutInstance()
	c.Nodes = len(nodes)
	severity, verdict := Warning, newPass("A notice can reach "+formatNodeCount(len(nodes))+".")
	if len(nodes) == 0 {
		severity, verdict = Error, newFailure("No notice can reach any node.", "")
	}
	c.recordStep(Nodes, verdict)
	if len(unmatched) > 0 {
		c.addFinding(severity, ProviderID, "node "+unmatched[0], fmt.Sprintf("Neither its spec.providerID nor its address identifies an EC2 instance, so no notice can reach it. Such nodes: %d.", len(unmatched)),
			"If they run on EC2, pass --queue-url and set CLUSTER_TAG, run an agent on them, run the AWS cloud controller manager, or give the kubelet --provider-id.")
	} else if len(nodes) == 0 {
		c.addFinding(Error, Nodes, "cluster", fmt.Sprintf("The node selector %q matches none of the cluster's %s.", c.config.Selector, formatNodeCount(len(c.cache.Nodes.List()))),
			"Correct NODE_SELECTOR (--node-selector), or the kubeconfig's context.")
	}
	return nodes, nil
}

func (c *checker) addFinding(severity Severity, topic Topic, subject, problem, remedy string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Findings = append(c.Findings, Finding{Severity: severity, Topic: topic, Subject: subject, Problem: problem, Remedy: remedy})
}

// recordStep adds a step whose findings, if any, the caller adds.
func (c *checker) recordStep(topic Topic, v delivery.Verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Path = append(c.Path, Step{topic, v.State, v.Detail, v.Remedy})
}

// addStep adds a step, and an error finding if it has failed.
func (c *checker) addStep(topic Topic, v delivery.Verdict) {
	if c.recordStep(topic, v); v.State == delivery.Failed {
		c.addFinding(Error, topic, "cluster", v.Detail, v.Remedy)
	}
}

func newPass(detail string) delivery.Verdict {
	return delivery.Verdict{State: delivery.Passed, Detail: detail}
}

func newFailure(detail, remedy string) delivery.Verdict {
	return delivery.Verdict{State: delivery.Failed, Detail: detail, Remedy: remedy}
}

func newUnverified(detail, remedy string) delivery.Verdict {
	return delivery.Verdict{State: delivery.Unverified, Detail: detail, Remedy: remedy}
}

// summarizeFindings orders the result, and gives its verdict.
func (c *checker) summarizeFindings() {
	slices.SortStableFunc(c.Findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Severity, b.Severity), cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Subject, b.Subject))
	})
	slices.SortFunc(c.Path, func(a, b Step) int {
		return cmp.Compare(slices.Index(pathOrder, a.Name), slices.Index(pathOrder, b.Name))
	})
	c.Verdict = Protected
	for _, step := range c.Path {
		switch {
		case slices.Contains(advisorySteps, step.Name):
		case step.State == delivery.Failed:
			c.Verdict = Unprotected
		case step.State == delivery.Unverified && c.Verdict == Protected:
			c.Verdict = ProtectionUnverified
		}
	}
}
