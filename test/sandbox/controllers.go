package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// enabledControllers omits the controllers that would conflict with the
// simulation: the kubelets send no heartbeats, and tests write VolumeAttachments
// themselves.
const enabledControllers = "*,-node-lifecycle-controller,-ttl-controller,-persistentvolume-attach-detach-controller"

// StartControllers adds the controller manager and the scheduler to a sandbox
// that was started without them. Their request rates are effectively unlimited.
func (sb *Sandbox) StartControllers(ctx context.Context) error {
	if err := sb.startControllerProcesses("--kube-api-qps=2000", "--kube-api-burst=4000"); err != nil {
		return err
	}
	return sb.waitForControllers(ctx, func(ctx context.Context) error {
		return discardValue(sb.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{}))
	})
}

// RestartControllersAtDefaultRates replaces the running controller manager and
// scheduler with ones that have Kubernetes' default request rates. It waits until
// they have processed the existing objects.
func (sb *Sandbox) RestartControllersAtDefaultRates(ctx context.Context) error {
	c := sb.controlPlane
	if err := errors.Join(c.scheduler.kill(), c.manager.kill()); err != nil {
		return err
	}
	if err := sb.startControllerProcesses(); err != nil {
		return err
	}
	return sb.probeControllers(ctx)
}

func (sb *Sandbox) startControllerProcesses(rateFlags ...string) (err error) {
	c := sb.controlPlane
	flags := append([]string{"--kubeconfig=" + sb.Kubeconfig, "--leader-elect=false", "--secure-port=0"}, rateFlags...)
	if c.scheduler, err = sb.startServer("kube-scheduler", flags...); err != nil {
		return err
	}
	c.manager, err = sb.startServer("kube-controller-manager", append(flags, "--controllers="+enabledControllers)...)
	return err
}

// probeControllers creates and deletes a Deployment with one unschedulable pod
// and a PDB. Event handlers and work queues are FIFO, so a controller that has
// reacted to these has also processed its initial list.
func (sb *Sandbox) probeControllers(ctx context.Context) error {
	name := "probe-" + rand.String(5)
	deployments := sb.Client.AppsV1().Deployments(metav1.NamespaceDefault)
	pdbs := sb.Client.PolicyV1().PodDisruptionBudgets(metav1.NamespaceDefault)
	waitForPodCount := func(expected int32) error {
		return sb.waitForControllers(ctx, func(ctx context.Context) error {
			pdb, err := pdbs.Get(ctx, name, metav1.GetOptions{})
			if err == nil && pdb.Status.ExpectedPods != expected {
				return fmt.Errorf("PDB %s counts %d pods, expected %d", name, pdb.Status.ExpectedPods, expected)
			}
			return err
		})
	}

	deployment := NewDeployment(name, 1)
	deployment.Spec.Template.Spec.NodeSelector = map[string]string{name: "absent"}
	err := errors.Join(
		discardValue(deployments.Create(ctx, deployment, metav1.CreateOptions{})),
		discardValue(pdbs.Create(ctx, NewMinAvailablePDB(name, 1), metav1.CreateOptions{})),
	)
	if err != nil {
		return fmt.Errorf("create Deployment and PDB %s: %w", name, err)
	}
	err = sb.waitForControllers(ctx, func(context.Context) error {
		pods := sb.Recorder.GetPodRecords(metav1.NamespaceDefault)
		if !slices.ContainsFunc(pods, func(pod PodRecord) bool { return pod.App == name && pod.Unschedulable }) {
			return fmt.Errorf("no pod of Deployment %s is marked unschedulable", name)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := waitForPodCount(1); err != nil {
		return err
	}
	if err := deployments.Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return fmt.Errorf("delete Deployment %s: %w", name, err)
	}
	if err := waitForPodCount(0); err != nil {
		return err
	}
	return pdbs.Delete(ctx, name, metav1.DeleteOptions{})
}

// waitForControllers polls until ready succeeds, and fails if the controller
// manager or the scheduler has exited.
func (sb *Sandbox) waitForControllers(ctx context.Context, ready func(context.Context) error) error {
	c := sb.controlPlane
	err := waitForServer(ctx, "kube-controller-manager", c.manager, ready)
	if c.scheduler.hasExited() {
		return fmt.Errorf("kube-scheduler: %w", c.scheduler.newExitError())
	}
	return err
}
