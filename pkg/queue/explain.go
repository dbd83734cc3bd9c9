package queue

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/aws/smithy-go"

	"github.com/spotdrain/spotdrain/pkg/cloud"
)

// ExplainError adds the fix to an SQS error, where one is known. permanent is true if
// a retry would get the same response.
func ExplainError(err error, url, action string) (permanent bool, _ error) {
	if _, ok := errors.AsType[*types.QueueDoesNotExist](err); ok {
		return true, fmt.Errorf("queue %s does not exist; check QUEUE_URL and AWS_REGION: %w", url, err)
	}
	switch code := strings.TrimSuffix(cloud.GetErrorCode(err), "Exception"); {
	case isClockSkew(err):
		return false, fmt.Errorf("AWS refuses the request's time; check this host's clock: %w", err)
	case strings.HasPrefix(strings.ToUpper(code), "KMS"):
		return false, fmt.Errorf("cannot use the KMS key in the KmsMasterKeyId attribute of %s; allow kms:Decrypt on that key, and check that it is enabled and not throttled: %w", url, err)
	case code == "InvalidClientTokenId", code == "UnrecognizedClient", code == "SignatureDoesNotMatch":
		return true, fmt.Errorf("AWS does not accept the credentials; check the access key or the role: %w", err)
	case cloud.IsCredentialError(err):
		return code == "AccessDenied", fmt.Errorf("no AWS credentials; give the pod a role that trusts its service account, or an access key: %w", err)
	case code == "AccessDenied":
		return true, fmt.Errorf("missing permission; allow %s on %s: %w", action, url, err)
	default:
		return false, err
	}
}

// isClockSkew distinguishes clock skew from a wrong secret key, which has the same
// error code. The SDK detects it from the response's Date header, if there is
// one, and corrects the time of its later requests.
func isClockSkew(err error) bool {
	apiError, ok := errors.AsType[smithy.APIError](err)
	return ok && (retry.RetryableError{}.IsErrorRetryable(err).Bool() && apiError.ErrorCode() == "SignatureDoesNotMatch" ||
		strings.HasPrefix(apiError.ErrorMessage(), "Signature expired") || strings.HasPrefix(apiError.ErrorMessage(), "Signature not yet current"))
}
