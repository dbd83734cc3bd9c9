// Package simulation runs the real controllers in virtual time against a small
// model of Kubernetes and AWS. It holds only tests.
//
// A seed picks a cluster, the settings, and a script of notices, faults,
// restarts, partitions, and rollouts, scaling and deletions of Deployments. Every write,
// message deletion and hook completion is checked against the invariants as it
// is applied. Required actions are audited after each minute
// without faults, and in the end the system must be quiescent.
//
//	go test ./pkg/daemon/simulation -seeds=20000    # soak
//	go test ./pkg/daemon/simulation -run=Seeds -seed=42 -v -count=20
//
// # Replay
//
// A seed fixes the cluster, the settings, and the time and kind of each scripted
// event. It does not fix the order in which goroutines run, the order of maps or
// the controller's own jitter. These decide which request meets which fault, and
// so in time which instances are left for later events to pick. A failure that
// needs a race may therefore take many replays. With -artifacts, the whole trace
// of the run that failed is kept.
//
// # What is not modelled
//
// The wire formats, the watch machinery, the election, the detection of a
// partition and the SQS and EC2 clients lie outside daemon.Clients, and the
// tests in test/ cover them. Terms of leadership
// never overlap here, and all clocks agree. The node selector, the cluster tag,
// a dedicated queue, cordon-only and dry runs stay switched off. A reconcile that
// spins without making a request stops virtual time, and so shows as a timeout.
//
// Every workload is a Deployment without affinity or spread, and every release
// is in format 2. Cluster API Nodes are marked as such, but nothing else drains them.
package simulation
