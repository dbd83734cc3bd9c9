package cluster

import (
	"cmp"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/spotdrain/spotdrain/pkg/notice"
)

// systemCriticalPriority is the priority of system-cluster-critical, the lower of the
// two system priority classes.
const systemCriticalPriority = 2_000_000_000

// decodeMeta reads the ObjectMeta fields that pods and Nodes share.
func decodeMeta(m message) (meta Meta, labels Labels) {
	text := make([]byte, 0, 512)
	for number, f := range m.fields {
		switch number {
		case 1: // name
			meta.Name = string(f)
		case 3: // namespace
			meta.Namespace = f.intern()
		case 5: // uid
			meta.UID = types.UID(f)
		case 6: // resourceVersion
			meta.Version, _ = strconv.ParseUint(string(f), 10, 64)
		case 11: // labels
			text = append(append(text, f.getField(1)...), '=')
			text = append(append(text, f.getField(2)...), ',')
		}
	}
	return meta, Labels(message(text).intern())
}

func decodePod(m message) (*Pod, error) {
	p := &Pod{GraceSeconds: corev1.DefaultTerminationGracePeriodSeconds}
	p.Meta, p.Labels = decodeMeta(m.getField(1))
	p.OptedOut = isOptOut(p.Labels.Get(ReplaceAnnotation))
	p.decodeMetadata(m.getField(1))
	p.decodeSpec(m.getField(2))
	p.decodeStatus(m.getField(3))
	p.Scheduling = newSchedulingSpec(m.getField(2), p.DaemonSet != "")
	return p, nil
}

func (p *Pod) decodeMetadata(m message) {
	var release message
	var hasRelease bool
	var workload WorkloadRef
	for number, f := range m.fields {
		switch number {
		case 2: // generateName
			p.GenerateName = f.intern()
		case 8: // creationTimestamp
			p.CreationTimestamp = f.getField(1).toInt()
		case 9: // deletionTimestamp
			p.DeletionTimestamp = f.getField(1).toInt()
		case 12: // annotations
			switch value := f.getField(2); string(f.getField(1)) {
			case corev1.MirrorPodAnnotationKey:
				p.Mirror = true
			case OnDeadlineAnnotation:
				p.OnDeadline = ParseOnDeadline(string(value))
			case ReplaceAnnotation:
				p.OptedOut = p.OptedOut || isOptOut(string(value))
			case doNotDisruptAnnotation:
				p.DoNotDisrupt = p.DoNotDisrupt || isOptIn(string(value))
			case safeToEvictAnnotation:
				p.DoNotDisrupt = p.DoNotDisrupt || isOptOut(string(value))
			case ReleasedAnnotation:
				release, hasRelease = value, true
			}
		case 13: // ownerReferences
			if f.getField(6).toInt() == 0 { // controller
				continue
			}
			p.Controlled, p.Controller = true, decodeController(f)
			switch apps, kind := f.getField(5).equals("apps/v1"), f.getField(1); {
			case apps && kind.equals("DaemonSet"):
				p.DaemonSet = f.getField(3).intern()
			case apps && kind.equals("ReplicaSet"), kind.equals("ReplicationController") && f.getField(5).equals("v1"):
				p.ReplicaSet = types.UID(f.getField(4).intern())
			case kind.equals("Job") && f.getField(5).equals("batch/v1"):
				p.Job = true
			case workloadTypes[WorkloadKind(kind)].apiVersion != "":
				workload = newWorkloadRef(&metav1.OwnerReference{Kind: kind.intern(), Name: f.getField(3).intern(), UID: types.UID(f.getField(4).intern()), APIVersion: f.getField(5).intern()})
			}
		}
	}
	if hasRelease || p.hasLostReleaseAnnotation(workload) {
		p.Release = parseRelease(release, p, workload)
	}
}

func (p *Pod) decodeSpec(m message) {
	var claims message
	for number, f := range m.fields {
		switch number {
		case 1: // volumes
			for source, volume := range f.getField(2).fields {
				switch source {
				case 2: // emptyDir
					p.EmptyDir = true
				case 4: // awsElasticBlockStore
					p.InlineEBSVolume = true
				case 10: // persistentVolumeClaim
					claims = append(append(claims, volume.getField(1)...), ' ')
				}
			}
		case 4: // terminationGracePeriodSeconds
			p.GraceSeconds = f.toInt()
		case 10: // nodeName
			p.NodeName = f.intern()
		case 18: // affinity
			for list, term := range f.getField(3).fields { // podAntiAffinity
				required := list == 1
				p.WideAntiAffinity = p.WideAntiAffinity || required && !term.getField(3).equals(corev1.LabelHostname)
			}
		case 22: // tolerations
			key, effect := f.getField(1), f.getField(4)
			p.ToleratesCordon = p.ToleratesCordon || (len(key) == 0 || key.equals(corev1.TaintNodeUnschedulable)) && (len(effect) == 0 || effect.equals(string(corev1.TaintEffectNoSchedule)))
		case 25: // priority
			p.Critical = f.toInt() >= systemCriticalPriority
		case 33: // topologySpreadConstraints
			p.Spread = max(p.Spread, decodeSpread(f))
		}
	}
	if claims != nil {
		p.Claims = claims.intern()
	}
}

func decodeSpread(constraint message) Spread {
	if !constraint.getField(3).equals(string(corev1.DoNotSchedule)) || constraint.getField(2).equals(corev1.LabelHostname) {
		return NoHardSpread
	}
	for number, f := range constraint.fields {
		if number == 8 && f.equals(HashLabel) { // matchLabelKeys
			return SpreadByRevision
		}
	}
	return SpreadAcrossRevisions
}

func (p *Pod) decodeStatus(m message) {
	for number, f := range m.fields {
		switch number {
		case 1: // phase
			p.Pending = f.equals(string(corev1.PodPending))
			p.Finished = f.equals(string(corev1.PodSucceeded)) || f.equals(string(corev1.PodFailed))
		case 2: // conditions
			switch string(f.getField(1)) {
			case string(corev1.PodReady):
				p.Ready = f.getField(2).equals(string(corev1.ConditionTrue))
			case string(corev1.PodScheduled):
				if p.Unschedulable = f.getField(5).equals(corev1.PodReasonUnschedulable); p.Unschedulable {
					p.SchedulerMessage = Text{newHandle(f.getField(6))}
				}
			}
		}
	}
}

func decodeNode(m message) (*Node, error) {
	n := &Node{}
	n.Meta, n.Labels = decodeMeta(m.getField(1))
	for number, f := range m.getField(1).fields {
		switch number {
		case 8: // creationTimestamp
			n.Created = time.Unix(f.getField(1).toInt(), 0)
		case 9: // deletionTimestamp
			n.Deleting = true
		case 12: // annotations
			switch value := f.getField(2); string(f.getField(1)) {
			case RecordAnnotation:
				n.Record = string(value)
			case OwnerAnnotation:
				n.Owner = value.intern()
			case machineAnnotation:
				n.ClusterAPI = true
			case conditionAnnotation:
				n.Condition.NoticeKey = string(value)
			}
		}
	}
	for number, f := range m.getField(2).fields {
		switch number {
		case 3: // providerID
			n.ProviderID = string(f)
		case 4: // unschedulable
			n.Unschedulable = f.toInt() != 0
		case 5: // taints
			var taint corev1.Taint
			if err := taint.Unmarshal(f); err != nil {
				return nil, err
			}
			n.Taints = append(n.Taints, taint)
		}
	}
	n.decodeStatus(m.getField(3))
	n.Allocatable = newAllocatable(m.getField(3))
	n.setInstance()
	return n, nil
}

func (n *Node) decodeStatus(m message) {
	for number, f := range m.fields {
		switch number {
		case 4: // conditions
			switch string(f.getField(1)) {
			case string(corev1.NodeReady):
				n.Ready = f.getField(2).equals(string(corev1.ConditionTrue))
				n.Unreachable = f.getField(2).equals(string(corev1.ConditionUnknown))
				n.ReadyChangedAt = f.getField(4).getField(1).toInt() // lastTransitionTime
			case ConditionType:
				n.Condition.Reason, n.Condition.Message = Reason(f.getField(5)), string(f.getField(6))
			case notice.AgentConditionType:
				n.Agent = AgentCondition{notice.AgentReason(f.getField(5).intern()), string(f.getField(6))}
			}
		case 5: // addresses
			switch address := f.getField(2); string(f.getField(1)) {
			case string(corev1.NodeInternalIP):
				n.InternalIP = cmp.Or(n.InternalIP, string(address))
			case string(corev1.NodeExternalIP):
				n.ExternalIP = cmp.Or(n.ExternalIP, string(address))
			case string(corev1.NodeExternalDNS):
				n.ExternalDNS = cmp.Or(n.ExternalDNS, string(address))
			}
		case 7: // nodeInfo
			n.BootID = string(f.getField(3))
			n.BootID = n.BootID[:min(len(n.BootID), 64)]
		case 10: // volumesAttached
			n.VolumeCount++
		}
	}
}

// newDecoder returns a decoder that uses the generated Unmarshal, and then compact.
func newDecoder[Full any, P interface {
	*Full
	Unmarshal([]byte) error
}, T object](compact func(P) T) func(message) (T, error) {
	return func(m message) (T, error) {
		full := P(new(Full))
		err := full.Unmarshal(m)
		return compact(full), err
	}
}
