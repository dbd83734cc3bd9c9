package delivery

import (
	"bytes"
	"encoding/json"
	"regexp"
	"slices"
	"strings"
)

// match is a three-valued truth. Its order makes min a conjunction and max a disjunction.
type match uint8

const (
	noMatch match = iota
	maybeMatch
	fullMatch
)

func toMatch(matches bool) match {
	if matches {
		return fullMatch
	}
	return noMatch
}

// oneOrMany is a policy element that may be a value or a list of values.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		data = slices.Concat([]byte("["), data, []byte("]"))
	}
	return json.Unmarshal(data, (*[]T)(l))
}

// principal is "*", or lists of names by type.
type principal struct{ AWS, Service oneOrMany[string] }

func (p *principal) UnmarshalJSON(data []byte) error {
	if string(data) == `"*"` {
		data = []byte(`{"AWS":"*"}`)
	}
	type fields principal
	return json.Unmarshal(data, (*fields)(p))
}

// conditionValue is a string, or a boolean or number as its text.
type conditionValue string

func (v *conditionValue) UnmarshalJSON(data []byte) error {
	if *v = conditionValue(data); bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*string)(v))
	}
	return nil
}

// policy is the resource policy of a queue or a key.
type policy struct{ Statement oneOrMany[statement] }

type statement struct {
	Effect           string
	Principal        principal
	Action, Resource oneOrMany[string]
	// Condition holds values by operator and key.
	Condition                            map[string]map[string]oneOrMany[conditionValue]
	NotPrincipal, NotAction, NotResource json.RawMessage
}

// request is a call by an AWS service. An empty sourceARN stands for any source.
type request struct{ service, action, resource, sourceARN string }

func parsePolicy(text string) (p policy, err error) {
	if text != "" {
		err = json.Unmarshal([]byte(text), &p)
	}
	return p, err
}

// evaluate returns whether the policy allows r. The result is maybeMatch if it
// depends on an element that this package does not evaluate.
func (p policy) evaluate(r request) match {
	var allowed, denied match
	for _, s := range p.Statement {
		if strings.EqualFold(s.Effect, "Deny") {
			denied = max(denied, s.evaluate(r))
		} else {
			allowed = max(allowed, s.evaluate(r))
		}
	}
	return min(allowed, fullMatch-denied)
}

func (s statement) evaluate(r request) match {
	matchUnlessNegated := func(negated json.RawMessage, matches bool) match {
		if negated != nil {
			return maybeMatch
		}
		return toMatch(matches)
	}
	result := min(
		matchUnlessNegated(s.NotPrincipal, slices.Contains(s.Principal.AWS, "*") || slices.Contains(s.Principal.Service, r.service)),
		matchUnlessNegated(s.NotAction, matchesPattern(s.Action, r.action, "(?i)")),
		matchUnlessNegated(s.NotResource, s.Resource == nil || matchesPattern(s.Resource, r.resource, "")),
	)
	for operator, conditions := range s.Condition {
		for key, values := range conditions {
			result = min(result, evaluateCondition(operator, r.getContextValue(key), values))
		}
	}
	return result
}

// getContextValue returns the value of a condition key, or "" if it is unknown.
func (r request) getContextValue(key string) string {
	switch strings.ToLower(key) {
	case "aws:sourcearn":
		return r.sourceARN
	case "aws:sourceaccount":
		return getAccountID(r.sourceARN)
	case "aws:securetransport", "aws:principalisawsservice":
		return "true"
	case "aws:principalservicename":
		return r.service
	default:
		return ""
	}
}

var operatorPattern = regexp.MustCompile(`^(?:For\w+:)?(?:(Bool)|(String|Arn)(Not)?(Equals|Like))(?:IfExists)?$`)

func evaluateCondition(operator, actual string, values []conditionValue) match {
	parts := operatorPattern.FindStringSubmatch(operator)
	if parts == nil || actual == "" {
		return maybeMatch
	}
	matches := slices.Contains(values, conditionValue(actual))
	// ArnEquals takes wildcards too.
	if parts[2] == "Arn" || parts[4] == "Like" {
		matches = matchesPattern(values, actual, "")
	}
	return toMatch(matches != (parts[3] == "Not"))
}

var wildcards = strings.NewReplacer(`\*`, ".*", `\?`, ".")

// matchesPattern reports whether value matches one of IAM's wildcard patterns, under a regular expression's flags.
func matchesPattern[Pattern ~string](patterns []Pattern, value, flags string) bool {
	return slices.ContainsFunc(patterns, func(pattern Pattern) bool {
		matches, _ := regexp.MatchString(flags+"^"+wildcards.Replace(regexp.QuoteMeta(string(pattern)))+"$", value)
		return matches
	})
}

// listSourceARNs returns every value of aws:SourceArn in the policy's conditions.
func (p policy) listSourceARNs() (arns []string) {
	for _, s := range p.Statement {
		for _, conditions := range s.Condition {
			for key, values := range conditions {
				for _, value := range values {
					if strings.EqualFold(key, "aws:SourceArn") {
						arns = append(arns, string(value))
					}
				}
			}
		}
	}
	return arns
}
