// Package cloud makes the EC2 and Auto Scaling calls, and loads the AWS
// configuration that every client shares.
package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/endpointcreds"
	"github.com/aws/smithy-go"
)

const (
	callTimeout = 5 * time.Second
	stsEndpoint = "AWS_ENDPOINT_URL_STS"
)

// operation is one method of an SDK client. Holding methods and not clients lets the
// linker drop the hundreds of others, which would be a third of the binary.
type operation[In, Out, Options any] func(context.Context, *In, ...func(*Options)) (*Out, error)

var regionPattern = regexp.MustCompile(`[./]([a-z]{2,4}(?:-[a-z]+)+-\d+)(?:\.[^/]*)?/`)

// Account says where the queue and the instances are. An empty Region is taken
// from the queue's URL, and an empty Endpoint means AWS itself.
type Account struct{ QueueURL, Region, Endpoint string }

// ParseQueueRegion returns the region that queueURL names, or "".
func ParseQueueRegion(queueURL string) string {
	if match := regionPattern.FindStringSubmatch(queueURL); match != nil {
		return match[1]
	}
	return ""
}

// LoadConfig loads credentials in the SDK's usual way.
func (a Account) LoadConfig(ctx context.Context) (aws.Config, error) {
	// With AWS_ENDPOINT_URL set, the SDK builds the STS client for a role with
	// no endpoint at all, and so sends the token to AWS.
	if url := os.Getenv("AWS_ENDPOINT_URL"); url != "" && os.Getenv(stsEndpoint) == "" {
		if err := os.Setenv(stsEndpoint, cmp.Or(a.Endpoint, url)); err != nil {
			return aws.Config{}, err
		}
	}
	// Every call shares one credential refresh, which ignores their deadlines, so
	// the credential providers need an HTTP client with a timeout.
	credentialsClient := awshttp.NewBuildableClient().WithTimeout(callTimeout)
	cfg, err := config.LoadDefaultConfig(ctx,
		config.WithHTTPClient(credentialsClient),
		config.WithEndpointCredentialOptions(func(o *endpointcreds.Options) { o.HTTPClient = credentialsClient }),
		config.WithRegion(strings.ToLower(cmp.Or(a.Region, ParseQueueRegion(a.QueueURL)))),
		config.WithBaseEndpoint(a.Endpoint),
		// Every caller retries on its own schedule. The SDK's backoff reaches 20 s.
		config.WithRetryer(func() aws.Retryer { return aws.NopRetryer{} }),
	)
	if err != nil {
		return cfg, fmt.Errorf("loading the AWS configuration: %w", err)
	}
	// The services' calls have deadlines of their own, and a long poll exceeds callTimeout.
	cfg.HTTPClient = cfg.HTTPClient.(*awshttp.BuildableClient).WithTimeout(0)
	if cfg.Region == "" {
		return cfg, errors.New("AWS_REGION is not set, and QUEUE_URL does not name a region")
	}
	return cfg, nil
}

// GetErrorCode returns the code of the AWS error in err, or "".
func GetErrorCode(err error) string {
	if apiError, ok := errors.AsType[smithy.APIError](err); ok {
		return apiError.ErrorCode()
	}
	return ""
}

// IsCredentialError reports whether a call failed for lack of credentials. They
// are fetched inside the call, so their errors name another service.
func IsCredentialError(err error) (nested bool) {
	if call, ok := errors.AsType[*smithy.OperationError](err); ok {
		_, nested = errors.AsType[*smithy.OperationError](call.Err)
	}
	return nested
}
