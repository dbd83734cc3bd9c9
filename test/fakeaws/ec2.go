package fakeaws

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// ManagedTag marks the instances that a handler may drain.
const ManagedTag = "aws-node-termination-handler/managed"

const (
	maxFilterValues = 200
	// pageSize is below maxFilterValues, so a client that ignores NextToken
	// misses instances. EC2 too may end a page early.
	pageSize = 150
)

// State is an instance's state.
type State string

// The states of an instance.
const (
	Pending      State = "pending"
	Running      State = "running"
	ShuttingDown State = "shutting-down"
	Terminated   State = "terminated"
	Stopping     State = "stopping"
	Stopped      State = "stopped"
)

var stateCodes = map[State]int{Pending: 0, Running: 16, ShuttingDown: 32, Terminated: 48, Stopping: 64, Stopped: 80}

// Instance is an EC2 instance.
type Instance struct {
	ID             string
	Zone, VPC      string
	PrivateIP      string
	PrivateDNSName string
	State          State
	Spot           bool
	LaunchTime     time.Time
	Tags           map[string]string
}

var instanceCount atomic.Uint32

// NewInstance describes an instance that carries ManagedTag and has run for an
// hour. Its ID and addresses are unique in this process. It exists in an
// account only after Server.PutInstance.
func NewInstance() Instance {
	n := instanceCount.Add(1)
	a, b, c := n>>16, n>>8&0xff, n&0xff
	return Instance{
		ID:             fmt.Sprintf("i-0%016x", n),
		Zone:           Region + string(rune('a'+n%3)),
		VPC:            "vpc-0a1",
		PrivateIP:      fmt.Sprintf("10.%d.%d.%d", a, b, c),
		PrivateDNSName: fmt.Sprintf("ip-10-%d-%d-%d.ec2.internal", a, b, c),
		State:          Running,
		LaunchTime:     time.Now().Add(-time.Hour),
		Tags:           map[string]string{ManagedTag: ""},
	}
}

// PutInstance adds an instance, or replaces the one with its ID.
func (s *Server) PutInstance(in Instance) {
	in.Tags = maps.Clone(in.Tags)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.instances[in.ID] = in
}

// RemoveInstance deletes an instance, as EC2 does an hour after its termination.
func (s *Server) RemoveInstance(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.instances, id)
}

type xmlInstances struct {
	Reservations []xmlReservation `xml:"reservationSet>item"`
	NextToken    string           `xml:"nextToken,omitempty"`
}

type xmlReservation struct {
	OwnerID    string   `xml:"ownerId"`
	ID         string   `xml:"instancesSet>item>instanceId"`
	Type       string   `xml:"instancesSet>item>instanceType"`
	StateCode  int      `xml:"instancesSet>item>instanceState>code"`
	State      State    `xml:"instancesSet>item>instanceState>name"`
	Zone       string   `xml:"instancesSet>item>placement>availabilityZone"`
	VPC        string   `xml:"instancesSet>item>vpcId,omitempty"`
	IP         string   `xml:"instancesSet>item>privateIpAddress,omitempty"`
	DNSName    string   `xml:"instancesSet>item>privateDnsName"`
	Lifecycle  string   `xml:"instancesSet>item>instanceLifecycle,omitempty"`
	LaunchTime string   `xml:"instancesSet>item>launchTime"`
	Tags       []xmlTag `xml:"instancesSet>item>tagSet>item"`
}

type xmlTag struct {
	Key   string `xml:"key"`
	Value string `xml:"value"`
}

func (s *Server) describeInstances(params url.Values) (any, *Error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	ids, apiErr := s.selectInstances(params)
	if apiErr != nil {
		return nil, apiErr
	}
	limit := pageSize
	if params.Has("InstanceId.1") {
		if params.Has("MaxResults") {
			return nil, newBadRequestError("InvalidParameterCombination", "The parameter instancesSet cannot be used with the parameter maxResults")
		}
		limit = len(ids)
	} else if n, err := strconv.Atoi(params.Get("MaxResults")); err == nil && n > 0 {
		limit = min(limit, n)
	}

	// The token is the first ID of the next page.
	start, _ := slices.BinarySearch(ids, params.Get("NextToken"))
	ids = ids[start:]
	var result xmlInstances
	if len(ids) > limit {
		ids, result.NextToken = ids[:limit], ids[limit]
	}
	for _, id := range ids {
		result.Reservations = append(result.Reservations, newXMLReservation(s.instances[id]))
	}
	return result, nil
}

// selectInstances returns the sorted IDs of the instances that a request asks for.
func (s *Server) selectInstances(params url.Values) ([]string, *Error) {
	ids := getListParam(params, "InstanceId")
	for _, id := range ids {
		if _, ok := s.instances[id]; !ok {
			return nil, newBadRequestError("InvalidInstanceID.NotFound", "The instance ID '%s' does not exist", id)
		}
	}
	switch filter := params.Get("Filter.1.Name"); {
	case filter == "" && len(ids) == 0:
		ids = slices.Collect(maps.Keys(s.instances))
	case filter == "":
	case filter != "instance-id" && filter != "private-ip-address" || params.Has("Filter.2.Name") || len(ids) > 0:
		return nil, newBadRequestError("InvalidParameterValue", "The fake takes either instance IDs or one instance-id or private-ip-address filter")
	default:
		ids = getListParam(params, "Filter.1.Value")
		if len(ids) > maxFilterValues {
			return nil, newBadRequestError("FilterLimitExceeded", "The maximum number of filter values specified on a single call is %d", maxFilterValues)
		}
		if filter == "private-ip-address" {
			ids = s.findByAddress(ids)
		}
		ids = slices.DeleteFunc(ids, func(id string) bool { return s.instances[id].ID == "" })
	}
	slices.Sort(ids)
	return slices.Compact(ids), nil
}

// findByAddress returns the IDs of the instances that hold any of the private addresses.
func (s *Server) findByAddress(addresses []string) (ids []string) {
	for id, in := range s.instances {
		if in.State != Terminated && slices.Contains(addresses, in.PrivateIP) {
			ids = append(ids, id)
		}
	}
	return ids
}

func newXMLReservation(in Instance) xmlReservation {
	r := xmlReservation{
		OwnerID: AccountID,
		ID:      in.ID, Type: "m6i.16xlarge", StateCode: stateCodes[in.State], State: in.State, Zone: in.Zone,
		LaunchTime: in.LaunchTime.UTC().Format("2006-01-02T15:04:05.000Z"),
	}
	if in.Spot {
		r.Lifecycle = "spot"
	}
	if in.State != Terminated {
		r.VPC, r.IP, r.DNSName = in.VPC, in.PrivateIP, in.PrivateDNSName
	}
	for _, key := range slices.Sorted(maps.Keys(in.Tags)) {
		r.Tags = append(r.Tags, xmlTag{key, in.Tags[key]})
	}
	return r
}
