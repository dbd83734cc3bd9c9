package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// RequestTimeout exceeds the ten seconds that the API server may spend on an
// eviction's conflicts or on an admission webhook, so its response arrives first.
const RequestTimeout = 15 * time.Second

// Client makes spotdrain's requests. Each has a timeout, and each write that
// returns the object stores it in the cache.
type Client struct {
	authentication rest.Interface
	authorization  rest.Interface
	coordination   rest.Interface
	nodes          resource[*Node]
	pods           resource[*Pod]
	pdbs           resource[*PDB]
	replicaSets    resource[*ReplicaSet]
	deployments    resource[*Deployment]
	attachments    resource[*VolumeAttachment]
}

// NewClient returns a client that fills cache. If config sets QPS, all API
// groups share that limit; otherwise there is none.
func NewClient(config *rest.Config, cache *Cache) (*Client, error) {
	config = rest.CopyConfig(config)
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	config.QPS = cmp.Or(config.QPS, -1)
	config.Wrap(limitDials)
	clients, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, fmt.Errorf("setting up the Kubernetes client: %w", err)
	}
	core, apps := clients.CoreV1().RESTClient(), clients.AppsV1().RESTClient()
	return &Client{
		authentication: clients.AuthenticationV1().RESTClient(),
		authorization:  clients.AuthorizationV1().RESTClient(),
		coordination:   clients.CoordinationV1().RESTClient(),
		nodes:          resource[*Node]{client: core, name: "nodes", decode: decodeNode, store: cache.Nodes},
		pods:           resource[*Pod]{client: core, name: "pods", decode: decodePod, store: cache.Pods},
		pdbs:           resource[*PDB]{client: clients.PolicyV1().RESTClient(), name: "poddisruptionbudgets", decode: newDecoder(newPDB), store: cache.PDBs},
		replicaSets:    resource[*ReplicaSet]{client: apps, name: "replicasets", decode: newDecoder(newReplicaSet), store: cache.ReplicaSets},
		deployments:    resource[*Deployment]{client: apps, name: "deployments", decode: newDecoder(newDeployment), store: cache.Deployments},
		attachments:    resource[*VolumeAttachment]{client: clients.StorageV1().RESTClient(), name: "volumeattachments", decode: newDecoder(newVolumeAttachment), store: cache.VolumeAttachments},
	}, nil
}

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// sendAndStream makes one attempt at a request, and gives read the response's
// body. By default client-go would sleep through up to ten Retry-After responses.
func sendAndStream(ctx context.Context, request *rest.Request, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	body, err := request.MaxRetries(0).Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close() //nolint:errcheck // read reports any failure.
	return read(body)
}

// send is sendAndStream for a response that is read whole. read, unless nil, is
// given the encoded object in the response and must not retain it.
func send(ctx context.Context, request *rest.Request, read func([]byte) error) error {
	return sendAndStream(ctx, request, func(body io.Reader) error {
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		if _, err := buffer.ReadFrom(body); err != nil || read == nil {
			return err
		}
		response, err := unwrapObject(buffer.Bytes())
		if err != nil {
			return err
		}
		return read(response)
	})
}
