package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const (
	pageSize = 500
	// maxEventSize is the limit that client-go puts on a watch event.
	maxEventSize = 16 << 20
)

// resource reads one kind of object, and compacts each as it arrives.
type resource[T object] struct {
	client rest.Interface
	name   string
	decode func(message) (T, error)
	store  *Store[T]
	// namespace, unless empty, limits a list.
	namespace string
}

// list reads every page, and holds only one object at a time at full size.
func (r resource[T]) list(ctx context.Context, options metav1.ListOptions) (items []T, version uint64, err error) {
	options.Limit = cmp.Or(options.Limit, pageSize)
	readPage := func(page io.Reader) error {
		return readList(page, func(number protowire.Number, f message) error {
			if number == 1 { // metadata
				version, _ = strconv.ParseUint(string(f.getField(2)), 10, 64)
				options.Continue = string(f.getField(3))
				return nil
			}
			item, err := r.decode(f)
			items = append(items, item)
			return err
		})
	}
	for {
		if err := sendAndStream(ctx, r.client.Get().NamespaceIfScoped(r.namespace, r.namespace != "").Resource(r.name).VersionedParams(&options, scheme.ParameterCodec), readPage); err != nil {
			return nil, 0, err
		}
		if options.Continue == "" {
			return items, version, nil
		}
	}
}

func (r resource[T]) get(ctx context.Context, name types.NamespacedName) (T, error) {
	return r.sendAndStore(ctx, newGetRequest(r.client, r.name, name))
}

// sendAndStore sends a request whose response is one object, and refreshes the store with it.
func (r resource[T]) sendAndStore(ctx context.Context, request *rest.Request) (obj T, err error) {
	err = send(ctx, request, func(response []byte) (err error) {
		if obj, err = r.decode(response); err == nil {
			r.store.Refresh(obj)
		}
		return err
	})
	return obj, err
}

func (r resource[T]) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch = true
	body, err := r.client.Get().Resource(r.name).VersionedParams(&options, scheme.ParameterCodec).Stream(ctx)
	if err != nil {
		return nil, err
	}
	reporter := apierrors.NewClientErrorReporter(http.StatusInternalServerError, http.MethodGet, "ClientWatchDecoding")
	return watch.NewStreamWatcher(&eventDecoder[T]{body: body, reader: bufio.NewReaderSize(body, 64<<10), decode: r.decode}, reporter), nil
}

// eventDecoder is a watch.Decoder that reads every event into one buffer.
type eventDecoder[T object] struct {
	body   io.Closer
	reader io.Reader
	buffer []byte
	decode func(message) (T, error)
}

func (e *eventDecoder[T]) Close() { _ = e.body.Close() }

func (e *eventDecoder[T]) Decode() (watch.EventType, runtime.Object, error) {
	event, err := e.readFrame()
	if err != nil {
		return "", nil, err
	}
	raw, err := unwrapObject(event.getField(2).getField(1))
	if err != nil {
		return "", nil, err
	}
	switch kind := watch.EventType(event.getField(1).intern()); kind {
	case watch.Error:
		status := &metav1.Status{}
		return kind, status, status.Unmarshal(raw)
	case watch.Bookmark:
		bookmark := &metav1.PartialObjectMetadata{}
		return kind, bookmark, bookmark.Unmarshal(raw)
	default:
		obj, err := e.decode(raw)
		return kind, runtimeObject[T]{obj}, err
	}
}

// readFrame reads one event, which follows its length.
func (e *eventDecoder[T]) readFrame() (message, error) {
	e.buffer = slices.Grow(e.buffer[:0], 4)[:4]
	if _, err := io.ReadFull(e.reader, e.buffer); err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint32(e.buffer))
	if size > maxEventSize {
		return nil, fmt.Errorf("a watch event of %d bytes: %w", size, errNotProtobuf)
	}
	e.buffer = slices.Grow(e.buffer[:0], size)[:size]
	_, err := io.ReadFull(e.reader, e.buffer)
	return e.buffer, err
}
