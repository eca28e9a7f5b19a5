// Package admission is the Kubernetes webhook that puts a guard around the MCP servers in a pod.
// It is not supported API.
//
// [New] returns the handler. The API server first calls /mutate, which adds the guards. After all other webhooks have
// made their changes it calls /validate, which makes the same decision again and refuses a pod that would still need a
// change. /validate/required also refuses a container that no annotation names.
//
// The webhook knows only what a pod declares. It cannot tell that a container which is declared to be no MCP server
// is one.
package admission

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/assay-mcp/assay/verify"
)

const (
	// maxReviewBytes has room for the old and the new pod, each as large as etcd allows.
	maxReviewBytes = 4 << 20
	// reviewTimeout is shorter than the API server's, so that the user learns why a pod was refused.
	reviewTimeout = 20 * time.Second
)

// Options configure the webhook.
type Options struct {
	// Image holds the assay binary at /assay.
	Image string
	// Verifier returns the verifier that the webhook decides with, and the trust file that guards in pods get.
	Verifier func() (v *verify.Verifier, trust []byte, err error)
	// WarnOnly admits every pod unchanged, with a warning where it would have been changed or refused.
	WarnOnly bool
}

// A review is an AdmissionReview of admission.k8s.io/v1, with the members that the webhook uses.
type review struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Request    *request  `json:"request,omitempty"`
	Response   *response `json:"response,omitempty"`
}

type request struct {
	UID       string `json:"uid"`
	Namespace string `json:"namespace"`
	Object    *pod   `json:"object"`
	// OldObject is nil when a pod is created.
	OldObject *pod `json:"oldObject"`
}

type response struct {
	UID       string   `json:"uid"`
	Allowed   bool     `json:"allowed"`
	Status    *status  `json:"status,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`
	PatchType string   `json:"patchType,omitempty"`
	Patch     []byte   `json:"patch,omitempty"`
}

type status struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// A step decides on one request. It returns the pod's changes, or why the pod is refused.
type step func(context.Context, *request) ([]patch, error)

// New returns the handler for the webhook's routes and /healthz.
func New(o Options) http.Handler {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	routes.Handle("POST /mutate", o.handler(o.mutate))
	routes.Handle("POST /validate", o.handler(o.validate))
	routes.Handle("POST /validate/required", o.handler(func(ctx context.Context, r *request) ([]patch, error) {
		if err := checkAllDeclared(r.Object, r.OldObject); err != nil {
			return nil, err
		}
		return o.validate(ctx, r)
	}))
	return routes
}

func (o Options) handler(decide step) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		var in review
		err := json.UnmarshalRead(http.MaxBytesReader(w, req.Body, maxReviewBytes), &in)
		if err != nil || in.Request == nil || in.Request.Object == nil {
			http.Error(w, "the body is not an AdmissionReview of a pod", http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(req.Context(), reviewTimeout)
		defer cancel()
		out := review{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"}
		out.Response = o.respond(decide(ctx, in.Request))
		out.Response.UID = in.Request.UID
		w.Header().Set("Content-Type", "application/json")
		// If the answer is lost, the API server refuses the pod.
		_ = json.MarshalWrite(w, out)
	}
}

func (o Options) respond(patches []patch, err error) *response {
	answer := &response{Allowed: true}
	if err == nil && len(patches) > 0 && !o.WarnOnly {
		answer.PatchType = "JSONPatch"
		answer.Patch, err = json.Marshal(patches)
	}
	switch {
	case err == nil:
		return answer
	case o.WarnOnly:
		return &response{Allowed: true, Warnings: []string{"Assay only warns here: " + visible(err)}}
	}
	return &response{Status: &status{Code: http.StatusForbidden, Message: visible(err)}}
}

func (o Options) mutate(ctx context.Context, r *request) ([]patch, error) {
	// The containers of a pod that exists cannot be changed.
	if r.OldObject != nil {
		return nil, nil
	}
	servers, err := declaredServers(r.Object)
	if err != nil || len(servers) == 0 {
		return nil, err
	}
	v, trust, err := o.Verifier()
	if err != nil {
		return nil, fmt.Errorf("the webhook's trust cannot be read: %w", err)
	}
	for _, s := range servers {
		if err := s.check(ctx, v); err != nil {
			return nil, fmt.Errorf("container %q: %w", s.container.Name, err)
		}
	}
	guards := injection{image: o.Image, trust: trust, workload: r.Namespace + "/" + r.Object.workload()}
	if user := r.Object.Spec.SecurityContext.User; user != nil {
		guards.podIsRoot = *user == 0
	}
	return guards.patches(r.Object, servers)
}

func (o Options) validate(ctx context.Context, r *request) ([]patch, error) {
	if r.OldObject != nil {
		return nil, checkUpdate(r.Object, r.OldObject)
	}
	patches, err := o.mutate(ctx, r)
	if err != nil || len(patches) == 0 {
		return nil, err
	}
	if o.WarnOnly {
		return nil, errors.New("the pod's MCP servers run without a guard")
	}
	return nil, errors.New("the pod's guards are missing, or another webhook has changed them")
}
