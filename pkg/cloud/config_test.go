package cloud

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
)

// isolateEnvironment keeps the SDK away from this machine's settings and metadata service.
func isolateEnvironment(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(t.TempDir(), "none"))
	for _, name := range []string{"AWS_REGION", "AWS_DEFAULT_REGION", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", stsEndpoint} {
		t.Setenv(name, "")
	}
}

func TestEndpointAppliesToSTS(t *testing.T) {
	isolateEnvironment(t)
	t.Setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("token"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
	var action atomic.Value
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		action.Store(r.FormValue("Action"))
		w.WriteHeader(http.StatusForbidden)
	}))
	defer endpoint.Close()
	t.Setenv("HTTPS_PROXY", endpoint.URL) // A request meant for AWS ends there too, with no action.
	t.Setenv("NO_PROXY", "localhost")
	t.Setenv("AWS_ENDPOINT_URL", endpoint.URL)

	cfg, err := Account{Region: "us-east-1"}.LoadConfig(t.Context())
	if err == nil {
		_, err = cfg.Credentials.Retrieve(t.Context())
	}
	if action.Load() != "AssumeRoleWithWebIdentity" {
		t.Errorf("the endpoint saw action %q: %v", action.Load(), err)
	}
}

func TestRegionDefaultsToTheQueueURL(t *testing.T) {
	isolateEnvironment(t)
	for account, expected := range map[Account]string{
		{QueueURL: "https://sqs.eu-west-1.amazonaws.com/1/us-east-2"}:              "eu-west-1",
		{QueueURL: "https://us-gov-west-1.queue.amazonaws.com/1/q"}:                "us-gov-west-1",
		{QueueURL: "https://vpce-0a-1.sqs.cn-north-1.vpce.amazonaws.com.cn/1/q"}:   "cn-north-1",
		{QueueURL: "https://sqs.eusc-de-east-1.amazonaws.eu/1/q.fifo"}:             "eusc-de-east-1",
		{QueueURL: "http://localhost:4566/queue/ap-southeast-2/1/q"}:               "ap-southeast-2",
		{QueueURL: "https://sqs.eu-west-1.amazonaws.com/1/q", Region: "US-EAST-1"}: "us-east-1",
		{QueueURL: "http://localhost:4566/1/q"}:                                    "",
		{QueueURL: "http://localhost:4566/1/my-queue-1.fifo"}:                      "",
	} {
		if actual, err := account.LoadConfig(t.Context()); actual.Region != expected || (err != nil) != (expected == "") {
			t.Errorf("%+v: got %q, %v", account, actual.Region, err)
		}
	}
}
