package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
)

// Permissions modifies the RBAC rules that an account gets from
// manifests/base/rbac.yaml.
type Permissions struct {
	// Manifest, unless empty, is the path of another manifest in the repository.
	Manifest string
	// Revoked lists the permissions to remove, each as "verb resource": for example
	// "patch nodes/status", or "* leases" for every verb.
	Revoked []string
	// Extra adds cluster-wide rules.
	Extra []rbacv1.PolicyRule
}

// Account is a service account that a daemon can run under.
type Account struct {
	Namespace string
	Name      string
	// Config connects as the account, with no rate limit.
	Config *rest.Config
}

// GetUsername returns the username that the account authenticates as.
func (a *Account) GetUsername() string {
	return "system:serviceaccount:" + a.Namespace + ":" + a.Name
}

// NewAccount creates a service account in an existing namespace, binds it to the
// manifest's ClusterRole and, in that namespace, to the manifest's Role, and
// waits until the authorizer enforces them.
func (sb *Sandbox) NewAccount(ctx context.Context, namespace, name string, permissions Permissions) (*Account, error) {
	manifest := cmp.Or(permissions.Manifest, rbacManifest)
	rules, err := loadManifestRules(manifest, permissions.Revoked)
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", manifest, err)
	}
	clusterRules, localRules := slices.Concat(rules["ClusterRole"], permissions.Extra), rules["Role"]

	account := &Account{Namespace: namespace, Name: name}
	meta, create := metav1.ObjectMeta{Name: namespace + "-" + name}, metav1.CreateOptions{}
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: namespace, Name: name}}
	rbac := sb.Client.RbacV1()
	err = errors.Join(
		discardValue(sb.Client.CoreV1().ServiceAccounts(namespace).Create(ctx, &corev1.ServiceAccount{Name: name}, create)),
		discardValue(rbac.ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: clusterRules}, create)),
		discardValue(rbac.Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: localRules}, create)),
		discardValue(rbac.ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		}, create)),
		discardValue(rbac.RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: meta, Subjects: subjects, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name},
		}, create)),
	)
	if err != nil {
		return nil, fmt.Errorf("create account %s: %w", name, err)
	}
	if err := errors.Join(sb.waitForRules(ctx, account, clusterRules), sb.waitForRules(ctx, account, localRules)); err != nil {
		return nil, fmt.Errorf("wait for the permissions of %s: %w", name, err)
	}
	token, err := sb.NewToken(ctx, account)
	if err != nil {
		return nil, err
	}
	account.Config = newClientConfig(sb.Config.Host, sb.Config.CAData, token)
	return account, nil
}

// NewToken returns a new token for account that is valid for 24 hours.
func (sb *Sandbox) NewToken(ctx context.Context, account *Account) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	request, err := sb.Client.CoreV1().ServiceAccounts(account.Namespace).CreateToken(ctx, account.Name, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("create a token for %s: %w", account.Name, err)
	}
	return request.Status.Token, nil
}

// waitForRules waits until the authorizer has loaded a role and its binding. It
// checks only the first rule, because a role is loaded as a whole.
func (sb *Sandbox) waitForRules(ctx context.Context, account *Account, rules []rbacv1.PolicyRule) error {
	if len(rules) == 0 {
		return nil
	}
	rule := rules[0]
	attributes := &authorizationv1.ResourceAttributes{Namespace: account.Namespace, Verb: rule.Verbs[0], Group: rule.APIGroups[0]}
	attributes.Resource, attributes.Subresource, _ = strings.Cut(rule.Resources[0], "/")
	if len(rule.ResourceNames) > 0 {
		attributes.Name = rule.ResourceNames[0]
	}
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{User: account.GetUsername(), ResourceAttributes: attributes}}
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		response, err := sb.Client.AuthorizationV1().SubjectAccessReviews().Create(ctx, review, metav1.CreateOptions{})
		return err == nil && response.Status.Allowed, err
	})
}

// loadManifestRules returns the manifest's rules by role kind, without the
// revoked permissions.
func loadManifestRules(path string, revoked []string) (map[string][]rbacv1.PolicyRule, error) {
	root, err := FindRepositoryRoot()
	if err != nil {
		return nil, err
	}
	manifest, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		return nil, err
	}
	rules := map[string][]rbacv1.PolicyRule{}
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest))
	for {
		var role rbacv1.Role
		if err := decoder.Decode(&role); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		rules[role.Kind] = append(rules[role.Kind], role.Rules...)
	}
	for _, permission := range revoked {
		found := false
		for kind := range rules {
			var removed bool
			rules[kind], removed = revokePermission(rules[kind], permission)
			found = found || removed
		}
		if !found {
			return nil, fmt.Errorf("the manifest does not grant %q", permission)
		}
	}
	return rules, nil
}

// revokePermission splits rules into one for each verb and resource, and drops those
// that grant the permission.
func revokePermission(rules []rbacv1.PolicyRule, permission string) (kept []rbacv1.PolicyRule, removed bool) {
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				if slices.Contains([]string{verb + " " + resource, "* " + resource}, permission) {
					removed = true
					continue
				}
				kept = append(kept, rbacv1.PolicyRule{
					APIGroups: rule.APIGroups, ResourceNames: rule.ResourceNames,
					Resources: []string{resource}, Verbs: []string{verb},
				})
			}
		}
	}
	return kept, removed
}

func discardValue[T any](_ T, err error) error { return err }
