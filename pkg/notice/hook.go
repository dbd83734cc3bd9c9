package notice

import (
	"fmt"
	"strings"
)

// hookDetail is an Auto Scaling lifecycle action. Its token is not read: hooks
// are completed by instance ID, so that a token never has to be trusted.
type hookDetail struct {
	LifecycleTransition  string
	EC2InstanceID        string
	AutoScalingGroupName string
	LifecycleHookName    string
	Destination          string
}

func (d *hookDetail) getNotices(n Notice) ([]Notice, error) {
	switch normalize(d.LifecycleTransition) {
	case "autoscaling:ec2_instance_terminating":
		n.Kind = TerminateHook
	case "autoscaling:ec2_instance_launching":
		n.Kind, n.WarmPool = LaunchHook, normalize(d.Destination) == "warmpool"
	case "":
		return nil, nil // Auto Scaling's other events have no transition.
	default:
		return nil, fmt.Errorf(`"LifecycleTransition" is not one that Auto Scaling sends: %.64q`, d.LifecycleTransition)
	}
	n.Group, n.Ref = d.AutoScalingGroupName, strings.TrimSpace(d.LifecycleHookName)
	if n.Group == "" || n.Ref == "" || len(n.Group) > MaxFieldSize || len(n.Ref) > MaxFieldSize {
		return nil, fmt.Errorf(`a hook needs "AutoScalingGroupName" and "LifecycleHookName" of 1 to %d bytes`, MaxFieldSize)
	}
	return newInstanceNotice(n, "EC2InstanceId", d.EC2InstanceID)
}
