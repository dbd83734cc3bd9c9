package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/spotdrain/spotdrain/test/fakeaws"
	"github.com/spotdrain/spotdrain/test/sandbox"
)

// IdleAgents is what the processes on the interrupted nodes used before the notices.
type IdleAgents struct {
	// MeanMillicores and PeakMiB are the means over the processes. Requests is their sum.
	MeanMillicores float64 `json:"meanMillicores"`
	PeakMiB        float64 `json:"peakMiB"`
	Requests       int     `json:"apiRequests"`
}

// nodeAgent is spotdrain's agent, or the peer in instance-metadata mode, on one node.
type nodeAgent struct {
	*daemon
	metadata *fakeaws.Metadata
}

// peerDaemonSetEnv is what NTH's chart sets in instance-metadata mode, where that differs from HyperShift's.
var peerDaemonSetEnv = sandbox.Env{
	"ENABLE_SQS_TERMINATION_DRAINING": "false", "QUEUE_URL": "", "ENABLE_ASG_LIFECYCLE_DRAINING": "true", "ENABLE_PROBES_SERVER": "",
	"ENABLE_REBALANCE_MONITORING": "false", "ENABLE_REBALANCE_DRAINING": "false",
}

// startAgents starts a process for each interrupted node, at different phases of a poll interval.
func (t *trial) startAgents(ctx context.Context) (err error) {
	config, schemaName := sandbox.DaemonConfig{Binary: t.binary, Account: t.account, Env: maps.Clone(peerDaemonSetEnv)}, flowSchema
	maps.Copy(config.Env, t.handler.env)
	if t.handler.name != PeerName {
		config, schemaName = sandbox.DaemonConfig{Binary: t.agentBinary}, agentFlowSchema
		if config.Account, err = t.sb.NewAgentAccount(ctx, daemonNamespace); err != nil {
			return err
		}
		if err := t.createFlowSchema(ctx, schemaName, config.Account); err != nil {
			return err
		}
	}
	t.agents = map[string]*nodeAgent{}
	for _, n := range t.interrupted {
		a := &nodeAgent{daemon: &daemon{}, metadata: fakeaws.NewMetadata(fakeaws.Instance{ID: n.instanceID, Zone: fakeaws.Region + "a"})}
		t.agents[n.node] = a
		if a.Daemon, err = t.sb.NewAgent(ctx, config, n.node, a.metadata.URL); err != nil {
			return err
		}
		if err := errors.Join(a.Start(), sleep(ctx, 2*time.Second/time.Duration(len(t.interrupted)))); err != nil {
			return err
		}
	}
	if err := sleep(ctx, 2*peerStartupDelay); err != nil {
		return err
	}
	t.idleAgents, err = t.measureIdleAgents(ctx, schemaName)
	return err
}

func (t *trial) measureIdleAgents(ctx context.Context, schemaName string) (*IdleAgents, error) {
	t.display.printStep("measuring the idle agents")
	requestsBefore, err := t.countRequests(ctx, schemaName)
	cpu, startedAt := -t.sumAgentUsage().cpu, time.Now()
	if err := errors.Join(err, sleep(ctx, t.opts.Duration)); err != nil {
		return nil, err
	}
	total, count := t.sumAgentUsage(), float64(len(t.agents))
	idle := &IdleAgents{MeanMillicores: 1000 * (cpu + total.cpu).Seconds() / time.Since(startedAt).Seconds() / count, PeakMiB: float64(total.peakRSS) / (1 << 20) / count}
	for node, a := range t.agents {
		if !a.IsRunning() {
			return nil, fmt.Errorf("the process on %s has exited:\n%s", node, a.GetLogs())
		}
	}
	requests, err := t.countRequests(ctx, schemaName)
	idle.Requests = requests - requestsBefore
	return idle, err
}

func (t *trial) sumAgentUsage() (total usage) {
	for _, a := range t.agents {
		u := a.sampleUsage()
		total.cpu, total.peakRSS = total.cpu+u.cpu, total.peakRSS+u.peakRSS
	}
	return total
}

func (t *trial) stopAgents() (err error) {
	for _, a := range t.agents {
		if a.Daemon != nil {
			err = errors.Join(err, a.Kill())
		}
		a.metadata.Close()
	}
	return err
}
