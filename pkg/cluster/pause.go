package cluster

import (
	"context"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// PausedAnnotation is on an installation's Lease while no voluntary drain may
// start. Its value is when the pause began.
const PausedAnnotation = "spotdrain/paused"

// SetPaused sets or removes PausedAnnotation.
func (c *Client) SetPaused(ctx context.Context, lease types.NamespacedName, paused bool) error {
	var p struct {
		Metadata struct {
			Annotations map[string]*string `json:"annotations"`
		} `json:"metadata"`
	}
	if p.Metadata.Annotations = map[string]*string{PausedAnnotation: nil}; paused {
		p.Metadata.Annotations[PausedAnnotation] = new(time.Now().UTC().Format(time.RFC3339))
	}
	body, _ := json.Marshal(p) // The type cannot fail to encode.
	return send(ctx, c.coordination.Patch(types.MergePatchType).Namespace(lease.Namespace).Resource("leases").Name(lease.Name).Body(body), nil)
}
