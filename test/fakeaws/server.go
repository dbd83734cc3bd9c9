// Package fakeaws is an in-process fake of the parts of SQS, EC2, Auto
// Scaling, EventBridge, KMS and STS that a termination handler uses. It implements their wire
// protocols on one loopback endpoint, so an unmodified SDK can use it, and
// it builds the messages that AWS puts in a handler's queue.
//
// Signatures are not verified. Everything is safe for concurrent use.
package fakeaws

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// The region and account of every resource.
const (
	Region    = "us-east-1"
	AccountID = "123456789012"
)

// Action is an API operation, named as in an IAM policy.
type Action string

// The operations that the fake serves.
const (
	SendMessage               Action = "sqs:SendMessage"
	SendMessageBatch          Action = "sqs:SendMessageBatch"
	ReceiveMessage            Action = "sqs:ReceiveMessage"
	DeleteMessage             Action = "sqs:DeleteMessage"
	DeleteMessageBatch        Action = "sqs:DeleteMessageBatch"
	GetQueueAttributes        Action = "sqs:GetQueueAttributes"
	DescribeInstances         Action = "ec2:DescribeInstances"
	DescribeLifecycleHooks    Action = "autoscaling:DescribeLifecycleHooks"
	CompleteLifecycleAction   Action = "autoscaling:CompleteLifecycleAction"
	RecordHeartbeat           Action = "autoscaling:RecordLifecycleActionHeartbeat"
	ListRuleNamesByTarget     Action = "events:ListRuleNamesByTarget"
	DescribeRule              Action = "events:DescribeRule"
	ListTargetsByRule         Action = "events:ListTargetsByRule"
	TestEventPattern          Action = "events:TestEventPattern"
	DescribeKey               Action = "kms:DescribeKey"
	GetKeyPolicy              Action = "kms:GetKeyPolicy"
	AssumeRoleWithWebIdentity Action = "sts:AssumeRoleWithWebIdentity"
)

func (a Action) getService() string {
	service, _, _ := strings.Cut(string(a), ":")
	return service
}

func (a Action) getOperation() string {
	_, operation, _ := strings.Cut(string(a), ":")
	return operation
}

// getPermission returns the action that a policy must grant: a batch needs the same
// one as its single form.
func (a Action) getPermission() Action {
	return Action(strings.TrimSuffix(string(a), "Batch"))
}

// Call is a request, as it arrived.
type Call struct {
	Time      time.Time
	Action    Action
	AccessKey string     // the key that signed it
	Params    url.Values // nil for a JSON protocol
}

// Server is one AWS account.
type Server struct {
	// URL is the endpoint of every service.
	URL string

	http *httptest.Server

	mu              sync.Mutex // guards everything below
	queues          map[string]*Queue
	instances       map[string]Instance
	hooks           map[string][]*hookState // by instance ID, oldest first
	hookDefinitions []Hook
	rules           map[string]Rule
	keys            map[string]Key
	calls           []Call
	allowed         []Action // nil allows everything
	faults          []*Fault
}

// Start serves an empty account on a loopback port.
func Start() *Server {
	s := &Server{
		queues:    map[string]*Queue{},
		instances: map[string]Instance{},
		hooks:     map[string][]*hookState{},
		rules:     map[string]Rule{},
		keys:      map[string]Key{},
	}
	s.http = httptest.NewServer(http.HandlerFunc(s.serve))
	s.URL = s.http.URL
	return s
}

// Close stops the server and cancels the calls in progress.
func (s *Server) Close() {
	// Close the listener first, or a client could start another long poll.
	_ = s.http.Listener.Close() // closed again below, where errors do not matter either
	s.http.CloseClientConnections()
	s.http.Close()
}

// GetCalls returns the requests so far for the given actions, or for all.
func (s *Server) GetCalls(actions ...Action) []Call {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.calls), func(c Call) bool {
		return len(actions) > 0 && !slices.Contains(actions, c.Action)
	})
}

// AllowOnly denies every action but these, as an IAM policy would.
// AssumeRoleWithWebIdentity needs no permission.
func (s *Server) AllowOnly(actions ...Action) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.allowed = append([]Action{AssumeRoleWithWebIdentity}, actions...)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	// A disconnect cancels the context only after the body has been read.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	call, err := parseCall(r.Header, body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var result any
	apiErr := s.applyFaults(r.Context(), call)
	if apiErr == nil {
		result, apiErr = s.dispatch(r.Context(), call, body)
	}
	if apiErr != nil {
		writeError(w, call.Action, apiErr)
		return
	}
	writeResult(w, call.Action, result)
}

func (s *Server) dispatch(ctx context.Context, call Call, body []byte) (any, *Error) {
	switch call.Action {
	case SendMessage, SendMessageBatch, ReceiveMessage, DeleteMessage, DeleteMessageBatch, GetQueueAttributes:
		return s.serveSQS(ctx, call.Action, body)
	case ListRuleNamesByTarget, DescribeRule, ListTargetsByRule, TestEventPattern, DescribeKey, GetKeyPolicy:
		return s.serveRoute(call.Action, body)
	case DescribeInstances:
		return s.describeInstances(call.Params)
	case DescribeLifecycleHooks:
		return s.describeHooks(call.Params.Get("AutoScalingGroupName")), nil
	case CompleteLifecycleAction, RecordHeartbeat:
		return s.serveHook(call)
	case AssumeRoleWithWebIdentity:
		return assumeRole(call.Params)
	default:
		return nil, newBadRequestError("InvalidAction", "The action %s is not valid for this endpoint.", call.Action)
	}
}
