package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spotdrain/spotdrain/pkg/cluster"
	"github.com/spotdrain/spotdrain/pkg/delivery"
	"github.com/spotdrain/spotdrain/pkg/notice"
)

// agentLabel has the value "agent" on the agents' pods.
const agentLabel = "spotdrain/component"

// capacityLabels are those in which provisioners say whether a Node is spot or on-demand.
var capacityLabels = []string{"eks.amazonaws.com/capacityType", "karpenter.sh/capacity-type", "node.kubernetes.io/lifecycle"}

// checkAgents verifies that each Node has a running agent that can read its
// instance's metadata. Only a Node that is labelled as on-demand may have none.
func (c *checker) checkAgents(nodes []*cluster.Node) {
	if c.podsIncomplete {
		c.recordStep(Agents, newUnverified("The agents' pods could not be listed.", "Allow list on pods in the cluster."))
		return
	}
	const remedy = "Read the agent's log, or correct the DaemonSet's node selector and tolerations."
	var failed, unverified []string
	workingCount := 0
	for _, n := range nodes {
		hasPod := slices.ContainsFunc(c.cache.ListPodsOnNode(n.Name), func(p *cluster.Pod) bool { return p.Ready && p.Labels.Get(agentLabel) == "agent" })
		problem := explainAgentProblem(n, hasPod)
		switch capacityType := getCapacityType(n); {
		case problem == "":
			workingCount++
		case hasPod || capacityType == "spot":
			failed = append(failed, "node "+n.Name+" "+problem)
		case capacityType == "":
			unverified = append(unverified, "node "+n.Name+" "+problem)
		}
	}
	var verdict delivery.Verdict
	switch {
	case len(failed) > 0:
		verdict = newFailure(fmt.Sprintf("No notice would come from %s: %s.", formatNodeCount(len(failed)), failed[0]), remedy)
	case workingCount == 0:
		verdict = newFailure("No node has a running agent.", remedy)
	case len(unverified) > 0:
		verdict = newUnverified(fmt.Sprintf("No label says whether %s without an agent may be spot: %s.", formatNodeCount(len(unverified)), unverified[0]), remedy)
	default:
		verdict = newPass("An agent reads instance metadata on " + formatNodeCount(workingCount) + ".")
	}
	if c.config.Sources.Queue && verdict.State != delivery.Passed {
		verdict.State = stateWarning // The queue carries the same notices.
	}
	c.addStep(Agents, verdict)
}

// explainAgentProblem returns "" if the Node's agent works.
func explainAgentProblem(n *cluster.Node, hasPod bool) string {
	switch report, err := notice.DecodeAgentReport(n.Agent.Report); {
	case !hasPod:
		return "has no running agent"
	case n.Agent.Reason == "":
		return "has an agent that has written no condition"
	case n.Agent.Reason == notice.AgentMetadataUnavailable:
		return "has an agent that cannot read instance metadata"
	case err != nil:
		return "has an unreadable report: " + err.Error()
	case !n.AcceptsAgentInstance(report.Instance):
		return "has a report about instance " + string(report.Instance)
	default:
		return ""
	}
}

// getCapacityType returns "spot", another type such as "on-demand", or "" if no label says.
func getCapacityType(n *cluster.Node) string {
	for _, label := range capacityLabels {
		if value := n.Labels.Get(label); value != "" {
			return strings.ToLower(value)
		}
	}
	return ""
}
