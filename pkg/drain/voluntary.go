package drain

import "github.com/spotdrain/spotdrain/pkg/cluster"

// capacityCheck says whether another Node can hold a pod.
type capacityCheck uint8

const (
	capacityUnchecked capacityCheck = iota
	// capacityPending means that the pod's volumes have not been read yet.
	capacityPending
	capacityNone
	capacityAvailable
)

var (
	noNodeBlock         = Block{Cause: NoCapacity, Detail: "no other node can hold it"}
	unschedulableBlock  = Block{Cause: NoCapacity, Detail: "its replacement is unschedulable"}
	missingSiblingBlock = Block{Cause: NoCapacity, Detail: "another pod of its controller is missing or not Ready"}
	skewedSpreadBlock   = Block{Cause: Protected, Detail: "a replacement started first could skew its topology spread, which lacks " + cluster.HashLabel + " in matchLabelKeys"}
)

// getProtection returns why a voluntary drain leaves a pod alone whatever the
// capacity, or the zero Block.
func (in *input) getProtection() Block {
	pod, detail := in.pod, ""
	switch {
	case !in.Voluntary || pod.Finished || pod.Release != nil:
		return Block{}
	case in.replacementFailed:
		return Block{Cause: NoCapacity, Detail: in.ineligibleReason}
	case pod.ToleratesCordon && in.recreationCount > 0:
		detail = "its owner put it back on the cordoned node"
	case !in.Rebalance:
		return Block{}
	case !pod.Controlled:
		detail = "it has no controller to recreate it"
	case pod.Job:
		detail = "it belongs to a running Job"
	case pod.DoNotDisrupt:
		detail = "it is annotated not to be disrupted"
	default:
		return Block{}
	}
	return Block{Cause: Protected, Detail: detail}
}

// needsMove reports whether evicting the pod is a move: a voluntary eviction
// after which its controller creates the replacement.
func (in *input) needsMove() bool {
	return in.Voluntary && in.pod.Release == nil && in.pod.Controlled && !in.pod.Finished
}

// getReplacementBlock returns what to report about a released pod whose replacement is not Ready.
func (in *input) getReplacementBlock(pdbBlock Block) Block {
	if in.Voluntary && in.replicas.Unschedulable > 0 {
		return unschedulableBlock
	}
	return pdbBlock
}
