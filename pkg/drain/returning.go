package drain

// A returning pod is one whose owner puts each replacement back on the Node.
// Evicting it cannot empty the Node, so only one more generation is evicted, as
// late as possible.

// isFinalEvictionDue reports whether a returning pod is to be evicted now. A
// terminate hook ends as soon as the other pods have left, so that is its last chance.
func (in *input) isFinalEvictionDue() bool {
	return in.isFinalGeneration() && (in.isEvictionDeadlineWithin(0) || in.Terminating && in.lowestTier >= tierSelf)
}

func (p *progress) isFinalGeneration() bool { return p.recreationCount == getMaxRecreationCount(p.pod) }

// delaysHook reports whether a terminate hook must wait for a returning pod to stop.
func (st *podState) delaysHook() bool { return st.session.goal.Terminating && st.isFinalGeneration() }

// outlivesHook reports whether a pod will still be running when the hook's instance is terminated.
func (st *podState) outlivesHook() bool {
	return st.session.goal.Terminating && st.recreationCount > getMaxRecreationCount(st.pod) && !st.pod.IsTerminating()
}
