package fakeaws

import (
	"encoding/json"
	"maps"
	"slices"
)

// Rule is an EventBridge rule on the default bus. The fake routes no event through it.
type Rule struct {
	Name string
	// Pattern may only list exact values.
	Pattern  string
	Queue    *Queue
	Disabled bool
}

// GetARN returns the rule's ARN, which is the aws:SourceArn of its messages.
func (r Rule) GetARN() string {
	return "arn:aws:events:" + Region + ":" + AccountID + ":rule/" + r.Name
}

// Key is a KMS key.
type Key struct {
	ID, Policy string
	Disabled   bool
}

// PutRule creates or replaces a rule.
func (s *Server) PutRule(r Rule) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rules[r.Name] = r
}

// PutKey creates or replaces a key.
func (s *Server) PutKey(k Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.keys[k.ID] = k
}

// SetAttribute sets what GetQueueAttributes returns. It does not change how the queue behaves.
func (q *Queue) SetAttribute(name, value string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.attributes[name] = value
}

func (s *Server) serveRoute(action Action, body []byte) (any, *Error) {
	var req struct{ TargetArn, Name, Rule, EventPattern, Event, KeyID string }
	if err := json.Unmarshal(body, &req); err != nil {
		return nil, newBadRequestError("SerializationException", "%v", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	rule, hasRule := s.rules[req.Name+req.Rule]
	key, hasKey := s.keys[req.KeyID]
	getState := func(disabled bool, enabledState, disabledState string) string {
		if disabled {
			return disabledState
		}
		return enabledState
	}
	switch {
	case action == ListRuleNamesByTarget:
		return object{"RuleNames": slices.DeleteFunc(slices.Sorted(maps.Keys(s.rules)), func(name string) bool { return s.rules[name].Queue.ARN != req.TargetArn })}, nil
	case action == TestEventPattern:
		var pattern, event object
		if json.Unmarshal([]byte(req.EventPattern), &pattern) != nil || json.Unmarshal([]byte(req.Event), &event) != nil {
			return nil, newBadRequestError("InvalidEventPatternException", "The pattern or the event is not JSON.")
		}
		return object{"Result": matchesPattern(pattern, event)}, nil
	case action == DescribeRule && hasRule:
		return object{"Name": rule.Name, "Arn": rule.GetARN(), "EventPattern": rule.Pattern, "State": getState(rule.Disabled, "ENABLED", "DISABLED")}, nil
	case action == ListTargetsByRule && hasRule:
		return object{"Targets": []object{{"Id": "queue", "Arn": rule.Queue.ARN}}}, nil
	case action == DescribeKey && hasKey:
		return object{"KeyMetadata": object{"KeyId": key.ID, "Arn": key.ID, "KeyState": getState(key.Disabled, "Enabled", "Disabled")}}, nil
	case action == GetKeyPolicy && hasKey:
		return object{"Policy": key.Policy}, nil
	case action.getService() == "kms":
		return nil, newBadRequestError("NotFoundException", "The key does not exist.")
	default:
		return nil, newBadRequestError("ResourceNotFoundException", "The rule does not exist.")
	}
}

func matchesPattern(pattern, event object) bool {
	for name, expected := range pattern {
		values, isList := expected.([]any)
		nestedPattern, _ := expected.(object)
		nestedEvent, _ := event[name].(object)
		if isList && !slices.Contains(values, event[name]) || !isList && !matchesPattern(nestedPattern, nestedEvent) {
			return false
		}
	}
	return true
}

// ConnectQueue gives a queue the rules and the policy that deliver every kind of notice to it, and returns the rules.
func (s *Server) ConnectQueue(q *Queue) (rules []Rule) {
	var arns []string
	for _, source := range []string{"ec2", "autoscaling", "health"} {
		rule := Rule{Name: source, Pattern: `{"source":["aws.` + source + `"]}`, Queue: q}
		s.PutRule(rule)
		rules, arns = append(rules, rule), append(arns, rule.GetARN())
	}
	policy, _ := json.Marshal(object{"Statement": []object{{ // These types cannot fail to encode.
		"Effect": "Allow", "Principal": object{"Service": "events.amazonaws.com"}, "Action": "sqs:SendMessage", "Resource": q.ARN,
		"Condition": object{"ArnEquals": object{"aws:SourceArn": arns}},
	}}})
	q.SetAttribute("Policy", string(policy))
	return rules
}
