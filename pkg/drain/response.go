package drain

import (
	"cmp"
	"errors"
	"net/http"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// admissionDenial matches what a webhook or a ValidatingAdmissionPolicy denied.
// They choose the status code, so only the API server's wording identifies it.
var admissionDenial = regexp.MustCompile(`^admission webhook "[^"]*" denied the request|ValidatingAdmissionPolicy '[^']*' with binding '[^']*' denied request`)

// isPodNotFound tells a missing pod from a PDB that was deleted during the
// eviction, and from a denial with status 404.
func isPodNotFound(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Kind == "pods" && !admissionDenial.MatchString(err.Error())
}

// classifyError reads the response to an eviction by its status code and cause.
func classifyError(err error) Block {
	if err == nil {
		return Block{}
	}
	refused := Block{Cause: Refused, Detail: "the eviction was refused: " + quoteText(err.Error())}
	if admissionDenial.MatchString(err.Error()) {
		return refused
	}
	if cause, ok := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); ok {
		return Block{Cause: PDBRefused, Detail: "its PDB refused: " + quoteText(cause.Message)}
	}
	var code int32
	var details metav1.StatusDetails
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		code, details = status.ErrStatus.Code, *cmp.Or(status.ErrStatus.Details, &details)
	}
	if code == http.StatusForbidden && details.Group == policyv1.GroupName && details.Kind == "poddisruptionbudget" {
		// Before 1.37 these have no cause.
		return Block{Cause: PDBRefused, Detail: "its PDB refused: " + quoteText(err.Error())}
	}
	switch {
	case apierrors.HasStatusCause(err, corev1.NamespaceTerminatingCause):
		return Block{Cause: NamespaceTerminating, Detail: "its namespace is being deleted"}
	case code == http.StatusTooManyRequests && details.RetryAfterSeconds > 0:
		// Admission webhooks return 429 too, but without Retry-After.
		return Block{Cause: Throttled, Detail: "the API server is throttling spotdrain"}
	case code >= 400 && code < 500 && code != http.StatusConflict && code != http.StatusUnauthorized && code != http.StatusNotFound:
		return refused
	default:
		return Block{Cause: APIError, Detail: "the eviction failed: " + quoteText(err.Error())}
	}
}
