package install

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/spotdrain/spotdrain/test/sandbox"
)

const templatePath = manifestsDir + "/aws/cloudformation.yaml"

// moto is the URL of an AWS emulator. It evaluates templates and routes
// events, but enforces no policy.
type moto string

// newCLICommand returns an AWS CLI command that has no access to the user's
// credentials or configuration.
func (m moto) newCLICommand(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := newCommand(t, "aws", append([]string{"--endpoint-url=" + string(m), "--output=json"}, args...)...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, awsEnv...)
	return cmd
}

// callAWS runs the AWS CLI and decodes its response.
func callAWS[T any](t *testing.T, m moto, args ...string) T {
	t.Helper()
	var response T
	if out := runCommand(t, m.newCLICommand(t, args...)); len(out) > 0 {
		requireNoError(t, json.Unmarshal(out, &response))
	}
	return response
}

// createStack uses create-stack, because moto gives a stack made by deploy no outputs.
func (m moto) createStack(t *testing.T, stack string, parameters map[string]string) {
	t.Helper()
	args := []string{"cloudformation", "create-stack", "--stack-name", stack, "--template-body", "file://" + templatePath, "--capabilities", "CAPABILITY_IAM", "--parameters"}
	for key, value := range parameters {
		args = append(args, "ParameterKey="+key+",ParameterValue="+value)
	}
	runCommand(t, m.newCLICommand(t, args...))
}

func (m moto) getStackOutput(t *testing.T, stack, key string) string {
	t.Helper()
	return callAWS[string](t, m, "cloudformation", "describe-stacks", "--stack-name", stack,
		"--query", "Stacks[0].Outputs[?OutputKey=='"+key+"'].OutputValue | [0]")
}

func (m moto) getDaemonPolicy(t *testing.T, stack string) any {
	t.Helper()
	return callAWS[any](t, m, "iam", "get-policy-version", "--version-id", "v1", "--query", "PolicyVersion.Document",
		"--policy-arn", m.getStackOutput(t, stack, "DaemonPolicyArn"))
}

// event is an entry for PutEvents.
type event struct{ Source, DetailType, Detail string }

func newStateChangeEvent(state string) event {
	return event{"aws.ec2", "EC2 Instance State-change Notification", `{"state":"` + state + `"}`}
}

func newHealthEvent(service, category string) event {
	return event{"aws.health", "AWS Health Event", `{"eventTypeCategory":"` + category + `","service":"` + service + `"}`}
}

func (m moto) publishEvents(t *testing.T, events []event) {
	t.Helper()
	for batch := range slices.Chunk(events, 10) {
		entries, err := json.Marshal(batch)
		requireNoError(t, err)
		runCommand(t, m.newCLICommand(t, "events", "put-events", "--entries", string(entries)))
	}
}

// receiveEvents receives all of a queue's messages.
func (m moto) receiveEvents(t *testing.T, queue string) []event {
	t.Helper()
	var events []event
	for {
		bodies := callAWS[[]string](t, m, "sqs", "receive-message", "--queue-url", queue,
			"--max-number-of-messages", "10", "--visibility-timeout", "600", "--query", "Messages[].Body")
		for _, body := range bodies {
			var e struct {
				Source     string
				DetailType string `json:"detail-type"`
				Detail     json.RawMessage
			}
			requireNoError(t, json.Unmarshal([]byte(body), &e))
			events = append(events, event{e.Source, e.DetailType, strings.ReplaceAll(string(e.Detail), " ", "")})
		}
		if len(bodies) < 10 {
			return events
		}
	}
}

func TestCloudFormation(t *testing.T) {
	m := moto(sandbox.StartMoto(t))
	runCommand(t, m.newCLICommand(t, "sqs", "create-queue", "--queue-name", "existing"))
	m.createStack(t, "spotdrain", nil)
	m.createStack(t, "dry-run", map[string]string{"DryRun": "true"})
	m.createStack(t, "reuse", map[string]string{"ExistingQueueName": "existing"})
	m.createStack(t, "policy-only", map[string]string{"ExistingQueueName": "existing", "CreateRules": "false"})

	t.Run("deploying twice changes nothing", func(t *testing.T) {
		deploy := []string{"cloudformation", "deploy", "--stack-name", "twice", "--template-file", templatePath, "--capabilities", "CAPABILITY_IAM"}
		runCommand(t, m.newCLICommand(t, deploy...))
		// moto returns an error, where AWS creates an empty change set.
		if out, _ := m.newCLICommand(t, deploy...).CombinedOutput(); !regexp.MustCompile("No (updates|changes)").Match(out) {
			t.Errorf("%s", out)
		}
	})

	t.Run("each queue gets every notice once and nothing else", func(t *testing.T) {
		expected := []event{
			{"aws.ec2", "EC2 Spot Instance Interruption Warning", "{}"},
			{"aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning", "{}"},
			{"aws.ec2", "EC2 Instance Rebalance Recommendation", "{}"},
			{"aws.autoscaling", "EC2 Instance-launch Lifecycle Action", "{}"},
			{"aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", "{}"},
			newStateChangeEvent("running"), newStateChangeEvent("stopping"), newStateChangeEvent("stopped"), newStateChangeEvent("shutting-down"), newStateChangeEvent("terminated"),
			newHealthEvent("EC2", "scheduledChange"),
		}
		m.publishEvents(t, append([]event{
			{"aws.ec2", "EBS Volume Notification", "{}"},
			{"aws.autoscaling", "EC2 Instance Launch Successful", "{}"},
			{"example.com", "EC2 Spot Instance Interruption Warning", "{}"},
			newStateChangeEvent("pending"), newHealthEvent("RDS", "scheduledChange"), newHealthEvent("EC2", "issue"),
		}, expected...))
		for _, stack := range []string{"spotdrain", "dry-run", "reuse"} {
			if diff := cmp.Diff(expected, m.receiveEvents(t, m.getStackOutput(t, stack, "QueueURL"))); diff != "" {
				t.Errorf("stack %s (-expected +actual):\n%s", stack, diff)
			}
		}
	})

	t.Run("the policy is iam-policy.json", func(t *testing.T) {
		var expected any
		requireNoError(t, json.Unmarshal(readFile(t, manifestsDir+"/aws/iam-policy.json"), &expected))
		if diff := cmp.Diff(expected, m.getDaemonPolicy(t, "spotdrain")); diff != "" {
			t.Errorf("(-file +stack):\n%s", diff)
		}
	})

	t.Run("a dry run may change nothing", func(t *testing.T) {
		policy := fmt.Sprint(m.getDaemonPolicy(t, "dry-run"))
		if !strings.Contains(policy, "sqs:ReceiveMessage") || strings.Contains(policy, "sqs:DeleteMessage") || strings.Contains(policy, "LifecycleAction") {
			t.Error(policy)
		}
	})
}

// moto skips the queue's policy, and AWS drops the events of a rule that the
// policy leaves out.
func TestQueuePolicyAdmitsEveryRule(t *testing.T) {
	var parsed struct {
		Resources map[string]struct {
			Type       string `yaml:"Type"`
			Properties any    `yaml:"Properties"`
		} `yaml:"Resources"`
	}
	requireNoError(t, yaml.Unmarshal(readFile(t, templatePath), &parsed))
	policy := fmt.Sprint(parsed.Resources["QueuePolicy"].Properties)
	for name, resource := range parsed.Resources {
		if resource.Type == "AWS::Events::Rule" && !strings.Contains(policy, "["+name+" Arn]") {
			t.Errorf("QueuePolicy does not admit %s", name)
		}
	}
}
