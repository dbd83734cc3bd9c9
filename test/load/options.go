package load

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/alecthomas/kong"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Workload is a scenario to measure. Help describes each.
type Workload string

// The workloads.
const (
	Storm   Workload = "storm"
	Budgets Workload = "budgets"
	Full    Workload = "full"
	Floor   Workload = "floor"
	Idle    Workload = "idle"
	Trickle Workload = "trickle"
	PDBs    Workload = "pdbs"
	Hooks   Workload = "hooks"
	FIFO    Workload = "fifo"
	Foreign Workload = "foreign"
	Agents  Workload = "agents"
)

// Help describes the workloads and the figures.
const Help = `Workloads, for N nodes that each run --pods ordinary and 2 DaemonSet pods:

    storm    all N get a spot notice at once; no PDBs and no controllers
    budgets  half of 2N are interrupted; 2N Deployments of --pods replicas with
             maxUnavailable 1, every tenth with 0; real controllers; no floor
    full     half of 2N nearly full nodes are interrupted, and new nodes take
             time to join; measures Ready pods; see below; no floor
    floor    a storm, with only the floor
    idle     no notice comes for --duration; no floor
    trickle  the N notices are spread over --duration
    pdbs     a storm whose pods are under --pdbs PDBs, which allow every eviction
    hooks    a storm of Auto Scaling terminate hooks
    fifo     a storm through a FIFO queue with one group
    foreign  a storm behind --foreign notices for other clusters
    agents   budgets with no queue: a process on each interrupted node reads
             its instance metadata, idle for --duration before the notices; the
             peer runs on each such node, as in its DaemonSet; no floor

Outside budgets, agents and full, each application also has a pod on a node that
stays.

In full, each node runs --pods pods of Deployments and no DaemonSet pods. Half
of the Deployments have a PDB: every tenth with maxUnavailable 0, the others
with 1. A namespace holds up to 200 Deployments. Every handler gets the same
pod placement. An interrupted node and its pods are deleted at its deadline.
The controller manager and the scheduler have their default request rates.
A run ends once every Deployment has recovered, which means that all its
replicas are Ready on other nodes, and the interrupted nodes are empty.
Ready-seconds lost is the integral of each Deployment's desired less Ready
pods, if positive. A terminating pod is not Ready. Lost pods do not fail full.

The floor is the control plane's own limit: the test itself sends only the
cordons and evictions, 200 at a time, under the daemon's service account.
Each run of the floor, the baseline, spotdrain and the peer gets a fresh cluster.
With --runs, times, requests, CPU and memory are medians, and counts of pods
and nodes come from the worst run. The figures of full come from the run with
the median Ready-seconds lost. The JSON has every run.

Times, API requests and CPU count from the moment the notices are sent; peak
memory counts from start-up. A pod is lost unless it had its whole shutdown
time within 120 s of its node's notice. CPU and memory need Linux.

Examples:

    load storm 1000 --cpu-limit=100m
    load storm 1 --bystander-nodes=1000 --bystander-pods=50
    load storm 1 --pods=250 --latency=50ms
    load storm 200 --baseline=PATH --runs=5 --cpu-limit=100m --skip-floor
    load storm 200 --peer=PATH --peer-env=WORKERS=1000 --peer-cpu-limit=0
    load full 20 --parallel --variant=REPLACE_FIRST=false
    load full 20 --capacity=20     # spare capacity for every pod
    load full 25 --replicas=500    # one Deployment
    load full 1000 --timeout=130s`

// Options describe a load test. The tags declare the command line.
type Options struct {
	Workload Workload `json:"workload" arg:"" default:"storm" enum:"storm,budgets,full,floor,idle,trickle,pdbs,hooks,fifo,foreign,agents" help:"One of the above."`
	Nodes    int      `json:"nodes" arg:"" default:"200" help:"N."`

	Pods           int           `json:"pods" group:"Cluster" default:"10" help:"Ordinary pods a node."`
	Shutdown       time.Duration `json:"shutdownNanos" group:"Cluster" default:"10s" help:"How long a pod takes to stop."`
	Latency        time.Duration `json:"latencyNanos" group:"Cluster" default:"0s" help:"Added to each API request, by a proxy that is otherwise left out."`
	BystanderNodes int           `json:"bystanderNodes" group:"Cluster" default:"0" help:"Further nodes, which get no notice."`
	BystanderPods  int           `json:"bystanderPods" group:"Cluster" default:"50" help:"Pods on each of those, its 2 DaemonSet pods included."`
	Duration       time.Duration `json:"durationNanos" group:"Cluster" default:"60s" help:"Length of idle and trickle, and of the idle period in agents."`
	PDBs           int           `json:"pdbs" name:"pdbs" group:"Cluster" default:"1000" help:"PDBs in the pdbs workload."`
	Foreign        int           `json:"foreign" group:"Cluster" default:"10000" help:"Other clusters' notices in the foreign workload."`
	AWSEndpoint    string        `json:"awsEndpoint,omitempty" group:"Cluster" placeholder:"URL" help:"An emulator such as LocalStack or moto, instead of the built-in fake. The queue and instances are created there."`

	Replicas       int           `json:"replicas" group:"The full workload" default:"10" help:"Replicas of each Deployment. Must divide 2N times --pods."`
	Capacity       int           `json:"capacity" group:"The full workload" default:"12" help:"Pods that fit on a node. Twice --pods leaves spare capacity for every pod."`
	MaxUnavailable PDBPolicy     `json:"maxUnavailable" group:"The full workload" default:"mixed" enum:"mixed,none,0,1" help:"The PDBs: mixed as above, none, or 0 or 1 for every Deployment."`
	Startup        time.Duration `json:"startupNanos" group:"The full workload" default:"20s" help:"How long a scheduled pod takes to become Ready."`
	Join           time.Duration `json:"joinNanos" group:"The full workload" default:"50s" help:"How long an ordered node takes to join."`
	Scaling        Scaling       `json:"scaling" group:"The full workload" default:"autoscaler" enum:"autoscaler,fixed-pool,none" help:"What orders nodes. autoscaler: every 10 s, for the unschedulable pods. fixed-pool: one for each interrupted node, which is deleted as soon as it is cordoned and empty. none: nothing."`
	ClusterAPI     bool          `json:"clusterApi" group:"The full workload" name:"cluster-api" help:"Annotate the Nodes with cluster.x-k8s.io/machine, as fixed-pool does."`
	Spread         time.Duration `json:"spreadNanos" group:"The full workload" default:"0s" help:"Spread the notices over this duration."`
	Timeout        time.Duration `json:"timeoutNanos" group:"The full workload" default:"0s" help:"End a run this long after the first notice, even without recovery. The default is 10m after the last deadline, or 30s after it with --scaling=none."`

	Workers  int               `json:"workers" group:"spotdrain" default:"20" help:"Its WORKERS."`
	CPULimit Millicores        `json:"cpuLimitMillicores" group:"spotdrain" default:"0" help:"Such as 100m; 0 for none. The process is paused once it has used its share of each 100 ms."`
	Env      map[string]string `json:"env,omitempty" group:"spotdrain" mapsep:"none" placeholder:"NAME=VALUE" help:"A variable on top of HyperShift's. Repeatable."`

	Baseline     string            `json:"baseline,omitempty" group:"Side by side" type:"existingfile" placeholder:"PATH" help:"Also run this spotdrain binary, with the same --workers, --cpu-limit and --env."`
	Variants     []string          `json:"variants,omitempty" group:"Side by side" name:"variant" sep:"none" placeholder:"NAME=VALUE" help:"Also run spotdrain with these variables, separated by spaces, on top of --env. Repeatable."`
	Parallel     bool              `json:"parallel,omitempty" group:"Side by side" help:"Run the handlers at the same time, each on its own control plane. They compete for CPU, so use it for workloads that mostly wait."`
	Labels       map[string]string `json:"labels,omitempty" group:"Side by side" name:"label" mapsep:"none" placeholder:"HANDLER=TEXT" help:"The name of the peer, the baseline or spotdrain in the chart of full. Repeatable."`
	Runs         int               `json:"runs" group:"Side by side" default:"1" help:"Run the handlers in alternation this many times, and report medians."`
	Peer         string            `json:"peer,omitempty" group:"Side by side" type:"existingfile" placeholder:"PATH" help:"Also run this NTH-compatible binary, as in a pod. Needs Linux with user namespaces."`
	PeerEnv      map[string]string `json:"peerEnv,omitempty" group:"Side by side" mapsep:"none" placeholder:"NAME=VALUE" help:"A variable for the peer, on top of HyperShift's. Repeatable."`
	PeerCPULimit *Millicores       `json:"peerCpuLimitMillicores,omitempty" group:"Side by side" placeholder:"CPU" help:"The peer's limit, if not --cpu-limit."`
	TimeCommands bool              `json:"-" group:"Side by side" help:"After the workload, time spotdrain check and spotdrain status."`
	SkipFloor    bool              `json:"-" group:"Side by side" help:"Do not run the floor."`
	SkipDaemon   bool              `json:"-" group:"Side by side" name:"skip-spotdrain" help:"Do not run spotdrain."`
}

// NewDefaultOptions returns the options of a command line with no flags.
func NewDefaultOptions(workload Workload, nodes int) Options {
	var o Options
	if err := kong.ApplyDefaults(&o); err != nil {
		panic(err) // the tags above are wrong
	}
	o.Workload, o.Nodes = workload, nodes
	return o
}

// Validate reports options that cannot work.
func (o Options) Validate() error {
	limited := o.CPULimit > 0 || o.PeerCPULimit != nil && *o.PeerCPULimit > 0
	switch {
	case min(o.Nodes, o.Pods, o.Workers, o.PDBs, o.Runs) < 1:
		return errors.New("the node count, --pods, --workers, --pdbs and --runs must be at least 1")
	case o.Duration <= 0:
		return errors.New("--duration must be positive")
	case min(o.Shutdown, o.Latency) < 0 || min(o.BystanderNodes, o.Foreign) < 0:
		return errors.New("times and counts must not be negative")
	case o.BystanderNodes > 0 && o.BystanderPods <= len(daemonSets):
		return fmt.Errorf("--bystander-pods must be more than the %d DaemonSet pods", len(daemonSets))
	case o.hasControllers() && o.BystanderNodes > 0:
		return fmt.Errorf("%s takes no bystander nodes: half of its own nodes stay", o.Workload)
	case o.Workload == Hooks && o.AWSEndpoint != "":
		return errors.New("hooks needs the built-in fake AWS, not --aws-endpoint")
	case o.Workload == Agents && o.Baseline != "":
		return errors.New("agents takes no --baseline")
	case limited && runtime.GOOS != "linux":
		return errors.New("a CPU limit needs Linux")
	case len(o.listHandlers()) == 0:
		return errors.New("every handler is skipped: remove --skip-floor or --skip-spotdrain")
	}
	for i, variant := range o.Variants {
		if _, err := parseVariant(variant); err != nil {
			return err
		}
		if slices.Contains(o.Variants[:i], variant) {
			return fmt.Errorf("--variant=%q is given twice", variant)
		}
	}
	if o.Workload == Full {
		return o.validateFull()
	}
	return nil
}

// hasControllers reports whether the workload runs the controller manager and
// the scheduler.
func (o Options) hasControllers() bool {
	return o.Workload == Budgets || o.Workload == Agents || o.Workload == Full
}

// getNoticeSpread returns the duration over which the notices are sent.
func (o Options) getNoticeSpread() time.Duration {
	switch o.Workload {
	case Trickle:
		return o.Duration
	case Full:
		return o.Spread
	default:
		return 0
	}
}

// FormatTitle names the workload and its size, as in "storm 200".
func (o Options) FormatTitle() string {
	return string(o.Workload) + " " + strconv.Itoa(o.Nodes)
}

// Millicores is a share of CPU.
type Millicores int64

// UnmarshalText reads a Kubernetes quantity.
func (m *Millicores) UnmarshalText(text []byte) error {
	quantity, err := resource.ParseQuantity(string(text))
	if err != nil || quantity.Sign() < 0 {
		return fmt.Errorf("%q is not an amount of CPU, such as 100m or 2", text)
	}
	*m = Millicores(quantity.MilliValue())
	return nil
}
