package sandbox

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

// DenialMessage is the message of the policies that DenyRequests creates.
const DenialMessage = "denied by the test"

// DenyRequests creates a ValidatingAdmissionPolicy that denies operation on
// resource in namespace whenever the CEL expression is true. It returns once the
// API server enforces the policy.
func (s *Scope) DenyRequests(namespace string, operation registrationv1.OperationType, resource, expression string) (removePolicy func()) {
	s.T.Helper()
	meta := metav1.ObjectMeta{Name: "deny-" + rand.String(8)}
	newRule := func(operation registrationv1.OperationType, resource string) registrationv1.NamedRuleWithOperations {
		return registrationv1.NamedRuleWithOperations{
			Operations: []registrationv1.OperationType{operation},
			APIGroups:  []string{"*"}, APIVersions: []string{"*"}, Resources: []string{resource},
		}
	}
	client := s.Client.AdmissionregistrationV1()
	// The policy also denies Secrets, so that a dry-run create shows when it is enforced.
	s.Must(client.ValidatingAdmissionPolicies().Create(s.T.Context(), &registrationv1.ValidatingAdmissionPolicy{
		ObjectMeta: meta,
		Spec: registrationv1.ValidatingAdmissionPolicySpec{
			MatchConstraints: &registrationv1.MatchResources{
				NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}},
				ResourceRules:     []registrationv1.NamedRuleWithOperations{newRule(operation, resource), newRule(registrationv1.Create, "secrets")},
			},
			Validations: []registrationv1.Validation{{Expression: "request.resource.resource != 'secrets' && !(" + expression + ")", Message: DenialMessage}},
		},
	}, metav1.CreateOptions{}))
	s.Must(client.ValidatingAdmissionPolicyBindings().Create(s.T.Context(), &registrationv1.ValidatingAdmissionPolicyBinding{
		ObjectMeta: meta,
		Spec:       registrationv1.ValidatingAdmissionPolicyBindingSpec{PolicyName: meta.Name, ValidationActions: []registrationv1.ValidationAction{registrationv1.Deny}},
	}, metav1.CreateOptions{}))
	removePolicy = func() {
		if err := client.ValidatingAdmissionPolicies().Delete(context.Background(), meta.Name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
			s.RequireNoError(err)
		}
	}
	s.T.Cleanup(removePolicy)
	s.WaitUntil("the admission policy is enforced", func() bool {
		_, err := s.Client.CoreV1().Secrets(namespace).Create(s.T.Context(), &corev1.Secret{ObjectMeta: meta}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil && strings.Contains(err.Error(), DenialMessage)
	})
	return removePolicy
}

// DenyPodDeletion stops controllers from deleting the pods in namespace.
// Evictions still work.
func (s *Scope) DenyPodDeletion(namespace string) (removePolicy func()) {
	s.T.Helper()
	return s.DenyRequests(namespace, registrationv1.Delete, "pods", "!has(oldObject.metadata.deletionTimestamp)")
}

// AddAdmissionWebhook registers a validating webhook for the scope's evictions
// and Node updates, which admits a request if allow returns true. It does not
// wait until the API server has loaded the webhook.
func (s *Scope) AddAdmissionWebhook(allow func(*admissionv1.AdmissionRequest) bool) {
	s.AddDenyingWebhook(func(request *admissionv1.AdmissionRequest) *metav1.Status {
		if allow(request) {
			return nil
		}
		return &metav1.Status{}
	})
}

// AddDenyingWebhook is AddAdmissionWebhook for a webhook that chooses the status
// of its denials. It admits a request if getDenial returns nil.
func (s *Scope) AddDenyingWebhook(getDenial func(*admissionv1.AdmissionRequest) *metav1.Status) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if err := json.NewDecoder(r.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		denial := getDenial(review.Request)
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: denial == nil, Result: denial}
		_ = json.NewEncoder(w).Encode(review) // It fails only if the API server has disconnected.
	}))
	s.T.Cleanup(server.Close)

	newWebhook := func(name string, operation registrationv1.OperationType, resource string) registrationv1.ValidatingWebhook {
		return registrationv1.ValidatingWebhook{
			Name: name + ".sandbox.test", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(registrationv1.SideEffectClassNone),
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{operation},
				APIGroups:  []string{""}, APIVersions: []string{"v1"}, Resources: []string{resource},
			}},
		}
	}
	pods, nodes := newWebhook("pods", registrationv1.Create, "pods/eviction"), newWebhook("nodes", registrationv1.Update, "nodes")
	pods.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: s.Namespace}}
	nodes.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{ScopeLabel: s.Namespace}}

	client := s.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations()
	s.Must(client.Create(s.T.Context(), &registrationv1.ValidatingWebhookConfiguration{
		Name: s.Namespace, Webhooks: []registrationv1.ValidatingWebhook{pods, nodes},
	}, metav1.CreateOptions{}))
	s.T.Cleanup(func() { s.RequireNoError(client.Delete(context.Background(), s.Namespace, metav1.DeleteOptions{})) })
}
