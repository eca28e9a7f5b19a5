package admission

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/lazy"
)

// A pod has the members of a Kubernetes pod that the webhook reads. Each type that the webhook writes back keeps its
// other members in Rest.
type pod struct {
	Metadata struct {
		Name         string            `json:"name"`
		GenerateName string            `json:"generateName"`
		Labels       map[string]string `json:"labels"`
		Annotations  map[string]string `json:"annotations"`
		Owners       []struct {
			Kind       string `json:"kind"`
			Name       string `json:"name"`
			Controller bool   `json:"controller"`
		} `json:"ownerReferences"`
	} `json:"metadata"`
	Spec struct {
		InitContainers      []container `json:"initContainers"`
		Containers          []container `json:"containers"`
		EphemeralContainers []container `json:"ephemeralContainers"`
		Volumes             []volume    `json:"volumes"`
		SecurityContext     struct {
			User *int64 `json:"runAsUser"`
		} `json:"securityContext"`
	} `json:"spec"`
}

type container struct {
	Name          string         `json:"name"`
	Image         string         `json:"image"`
	Command       []string       `json:"command,omitempty"`
	Args          []string       `json:"args,omitempty"`
	Env           []variable     `json:"env,omitempty"`
	Mounts        []mount        `json:"volumeMounts,omitempty"`
	RestartPolicy string         `json:"restartPolicy,omitempty"`
	StartupProbe  *probe         `json:"startupProbe,omitzero"`
	Rest          jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
}

type probe struct {
	Exec struct {
		Command []string `json:"command"`
	} `json:"exec,omitzero"`
	Rest jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
}

type variable struct {
	Name  string         `json:"name"`
	Value string         `json:"value,omitempty"`
	Rest  jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
}

type mount struct {
	Name     string         `json:"name"`
	Path     string         `json:"mountPath"`
	ReadOnly bool           `json:"readOnly,omitzero"`
	Rest     jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
}

type volume struct {
	Name string         `json:"name"`
	Rest jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
}

// A patch is one operation of RFC 6902.
type patch struct {
	Op    string         `json:"op"`
	Path  string         `json:"path"`
	Value jsontext.Value `json:"value"`
}

func (p *pod) allContainers() []container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers, p.Spec.EphemeralContainers)
}

func findContainer(containers []container, name string) (container, bool) {
	if i := slices.IndexFunc(containers, func(c container) bool { return c.Name == name }); i >= 0 {
		return containers[i], true
	}
	return container{}, false
}

// A CronJob ends the name of each of its Jobs with the minutes since 1970.
var scheduledTime = lazy.Regexp(`-\d{8}$`)

// workload returns the name of the Deployment, CronJob or other controller of the pod, or else the pod's own.
func (p *pod) workload() string {
	for _, owner := range p.Metadata.Owners {
		if owner.Controller && owner.Kind == "Job" {
			return scheduledTime().ReplaceAllString(owner.Name, "")
		}
		if owner.Controller {
			// A Deployment owns its pods through a ReplicaSet, whose name ends in this hash.
			return strings.TrimSuffix(owner.Name, "-"+p.Metadata.Labels["pod-template-hash"])
		}
	}
	return cmp.Or(strings.TrimSuffix(p.Metadata.GenerateName, "-"), p.Metadata.Name)
}
