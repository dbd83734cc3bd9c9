package sandbox

import (
	"context"
	"slices"
	"uuid"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/spotdrain/spotdrain/test/fakeaws"
)

// Node is a Scope's Node together with its EC2 instance.
type Node struct {
	Name     string
	Instance fakeaws.Instance

	s *Scope
}

// AddNode launches an instance and registers its Node.
func (s *Scope) AddNode(edits ...func(*corev1.Node)) *Node {
	s.T.Helper()
	n := s.LaunchInstance()
	n.Register(edits...)
	return n
}

// AddNodes adds count Nodes.
func (s *Scope) AddNodes(count int) []*Node {
	s.T.Helper()
	nodes := make([]*Node, count)
	for i := range nodes {
		nodes[i] = s.AddNode()
	}
	return nodes
}

// LaunchInstance launches an instance with the managed tag. It has no Node until
// Register is called.
func (s *Scope) LaunchInstance() *Node {
	instance := fakeaws.NewInstance()
	s.AWS.PutInstance(instance)
	return &Node{Name: instance.PrivateDNSName, Instance: instance, s: s}
}

// Register applies edits to a new Node object and creates it.
func (n *Node) Register(edits ...func(*corev1.Node)) {
	n.s.T.Helper()
	node := NewNode(n.Instance)
	node.Name, node.Labels[ScopeLabel] = n.Name, n.s.Namespace
	for _, edit := range edits {
		edit(node)
	}
	n.Name = node.Name
	n.s.Must(n.s.Client.CoreV1().Nodes().Create(n.s.T.Context(), node, metav1.CreateOptions{}))
}

// Get reads the Node object from the API server.
func (n *Node) Get() *corev1.Node {
	n.s.T.Helper()
	return n.s.Must(n.s.Client.CoreV1().Nodes().Get(n.s.T.Context(), n.Name, metav1.GetOptions{}))
}

// GetRecord returns the Recorder's record of the Node.
func (n *Node) GetRecord() NodeRecord {
	return n.s.Sandbox.Recorder.GetNodeRecord(n.Name)
}

// IsCordoned reports whether the Node is unschedulable now.
func (n *Node) IsCordoned() bool {
	record := n.GetRecord()
	return !record.CordonedAt.IsZero() && record.UncordonedAt.IsZero()
}

// HasTaint reports whether the Node has a taint with this key.
func (n *Node) HasTaint(key string) bool {
	n.s.T.Helper()
	return slices.ContainsFunc(n.Get().Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

// GetCondition returns one of the Node's conditions, or the zero value.
func (n *Node) GetCondition(kind corev1.NodeConditionType) corev1.NodeCondition {
	n.s.T.Helper()
	for _, condition := range n.Get().Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// Update changes the Node's metadata or spec.
func (n *Node) Update(edit func(*corev1.Node)) {
	n.s.T.Helper()
	n.updateWithRetry(edit, n.s.Client.CoreV1().Nodes().Update)
}

// UpdateStatus changes the Node's status.
func (n *Node) UpdateStatus(edit func(*corev1.Node)) {
	n.s.T.Helper()
	n.updateWithRetry(edit, n.s.Client.CoreV1().Nodes().UpdateStatus)
}

func (n *Node) updateWithRetry(edit func(*corev1.Node), update func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)) {
	n.s.T.Helper()
	n.s.RequireNoError(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node := n.Get()
		edit(node)
		return discardValue(update(n.s.T.Context(), node, metav1.UpdateOptions{}))
	}))
}

// Delete deletes the Node object but not the instance.
func (n *Node) Delete() {
	n.s.T.Helper()
	n.s.RequireNoError(n.s.Client.CoreV1().Nodes().Delete(n.s.T.Context(), n.Name, metav1.DeleteOptions{}))
}

// MarkNotReady is an edit for AddNode and Register.
func MarkNotReady(node *corev1.Node) {
	setReadiness(node, corev1.ConditionFalse, "KubeletNotReady")
}

func markReady(node *corev1.Node) {
	setReadiness(node, corev1.ConditionTrue, "KubeletReady")
}

func setReadiness(node *corev1.Node, status corev1.ConditionStatus, reason string) {
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == corev1.NodeReady })
	node.Status.Conditions[i] = newNodeCondition(corev1.NodeReady, status, reason)
}

// SetReady sets the Ready condition. The kubelet keeps working either way, and
// no controller taints the Node.
func (n *Node) SetReady(isReady bool) {
	n.s.T.Helper()
	if isReady {
		n.UpdateStatus(markReady)
	} else {
		n.UpdateStatus(MarkNotReady)
	}
}

// Disconnect makes the Node unreachable: its Ready condition is Unknown, its
// pods do not start, and those that are deleted stay Terminating.
func (n *Node) Disconnect() {
	n.s.T.Helper()
	name := n.Name
	n.s.Sandbox.kubelets.unreachable.Store(name, true)
	n.s.T.Cleanup(func() { n.s.Sandbox.kubelets.unreachable.Delete(name) })
	n.UpdateStatus(func(node *corev1.Node) { setReadiness(node, corev1.ConditionUnknown, "NodeStatusUnknown") })
}

// Reconnect undoes Disconnect.
func (n *Node) Reconnect() {
	n.s.T.Helper()
	n.s.Sandbox.kubelets.unreachable.Delete(n.Name)
	n.UpdateStatus(markReady)
}

// Reboot makes the Node reachable and Ready, with a new boot ID.
func (n *Node) Reboot() {
	n.s.T.Helper()
	n.s.Sandbox.kubelets.unreachable.Delete(n.Name)
	n.UpdateStatus(func(node *corev1.Node) {
		node.Status.NodeInfo.BootID = uuid.New().String()
		markReady(node)
	})
}

// UpdateInstance changes the instance that DescribeInstances returns. It sends no
// notice.
func (n *Node) UpdateInstance(edit func(*fakeaws.Instance)) {
	edit(&n.Instance)
	n.s.AWS.PutInstance(n.Instance)
}
