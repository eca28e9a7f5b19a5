package admission

import (
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
)

const (
	prepareContainer, sidecarPrefix = "assay-prepare", "assay-guard-"
	// maxNameLength is Kubernetes's limit for the name of a container.
	maxNameLength = 63

	// imageBinary is where Assay's image has the binary, and copiedBinary where a guarded container finds it.
	imageBinary, copiedBinary = "/assay", binDir + "/assay"
	// trustDir holds the machine-wide trust file, which no setting in the pod can loosen.
	binDir, trustDir, homeDir = "/opt/assay", "/etc/assay", "/var/lib/assay"

	workloadVariable, tokenVariable = "ASSAY_WORKLOAD", "ASSAY_TOKEN"
)

// guardMounts are the mounts of a container that runs a guard. Only the first container writes the binary and trust.
var guardMounts = []mount{
	{Name: "assay-bin", Path: binDir, ReadOnly: true},
	{Name: "assay-trust", Path: trustDir, ReadOnly: true},
	{Name: "assay-home", Path: homeDir},
}

// imageUser is the user of Assay's image.
const imageUser = 65532

// ownSettings lets Assay's containers pass Pod Security's restricted level, and a namespace's quota. It has a place
// for one more member of the security context.
const ownSettings = `{
	"securityContext": {%s"runAsNonRoot": true, "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true,
		"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}},
	"resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}}
}`

// startupSettings give a sidecar two minutes to listen. The pod's other containers wait for that.
const startupSettings = `{"periodSeconds": 1, "timeoutSeconds": 5, "failureThreshold": 120}`

func isToken(v variable) bool { return v.Name == tokenVariable }

func isInjected(name string) bool {
	return name == prepareContainer || strings.HasPrefix(name, sidecarPrefix)
}

func isOwnMount(m mount) bool {
	return slices.ContainsFunc(guardMounts, func(own mount) bool { return own.Name == m.Name })
}

// An injection adds guards to one pod.
type injection struct {
	image    string
	trust    []byte
	workload string
	// podIsRoot means that the pod's containers run as root unless they name another user.
	podIsRoot bool
}

// patches returns the changes that guard the servers. There are none if the pod has them all already.
func (in injection) patches(p *pod, servers []*server) ([]patch, error) {
	inits, containers := slices.Clone(p.Spec.InitContainers), slices.Clone(p.Spec.Containers)
	own, guards := []container{in.prepare(inits, servers)}, []string{prepareContainer}
	for _, s := range servers {
		changed := s.container
		if s.url != "" {
			own, guards = append(own, in.sidecar(inits, s)), append(guards, s.sidecarName())
			changed.Env = slices.DeleteFunc(slices.Clone(changed.Env), isToken)
		} else {
			changed, guards = in.wrap(s), append(guards, s.container.Name)
		}
		for _, list := range [][]container{inits, containers} {
			if i := slices.IndexFunc(list, func(c container) bool { return c.Name == s.container.Name }); i >= 0 {
				list[i] = changed
			}
		}
	}
	inits = placeFirst(inits, own)
	for _, c := range slices.Concat(inits, containers) {
		if err := checkMounts(c, slices.Contains(guards, c.Name)); err != nil {
			return nil, fmt.Errorf("container %q: %w", c.Name, err)
		}
	}
	volumes := slices.Clone(p.Spec.Volumes)
	for _, m := range guardMounts {
		want := volume{Name: m.Name, Rest: jsontext.Value(`{"emptyDir":{}}`)}
		volumes = withEntry(volumes, want, func(v volume) bool { return v.Name == m.Name })
	}
	var patches []patch
	patches, err := appendChange(patches, "initContainers", p.Spec.InitContainers, inits)
	if err == nil {
		patches, err = appendChange(patches, "containers", p.Spec.Containers, containers)
	}
	if err == nil {
		patches, err = appendChange(patches, "volumes", p.Spec.Volumes, volumes)
	}
	return patches, err
}

// placeFirst puts Assay's containers before the pod's other init containers. If they are all there, they keep their
// places, because other webhooks also want to be first.
func placeFirst(inits, own []container) []container {
	for i, c := range slices.Backward(own) {
		at := slices.IndexFunc(inits, func(existing container) bool { return existing.Name == c.Name })
		if at >= 0 {
			inits[at] = c
			own = slices.Delete(own, i, i+1)
		}
	}
	return append(own, inits...)
}

// prepare returns the container that copies the binary and writes the trust file.
func (in injection) prepare(existing []container, servers []*server) container {
	c := in.ownContainer(existing, prepareContainer)
	c.Command = []string{imageBinary, "kubernetes", "prepare", "--bin", binDir, "--trust-dir", trustDir}
	c.Command = append(c.Command, "--trust", escape(string(in.trust)))
	for _, s := range servers {
		c.Command = append(c.Command, "--admitted", escape(s.ref.String()))
	}
	for _, m := range guardMounts[:2] {
		m.ReadOnly = false
		c.Mounts = withEntry(c.Mounts, m, func(old mount) bool { return old.Name == m.Name })
	}
	return c
}

// sidecar returns the guard of an HTTP server. It starts before the pod's own containers, and runs as long as they do.
func (in injection) sidecar(existing []container, s *server) container {
	c := in.ownContainer(existing, s.sidecarName())
	c.Command = append(s.guardCommand(), "--url", escape(s.url), "--listen", escape(s.listen))
	c.RestartPolicy = "Always"
	if c.StartupProbe == nil {
		// The kubelet's own probes cannot reach a loopback address.
		c.StartupProbe = &probe{Rest: jsontext.Value(startupSettings)}
		c.StartupProbe.Exec.Command = []string{imageBinary, "kubernetes", "listening", s.listen}
	}
	// A private registry's token is declared on the server's container, as it is for a server on stdio.
	if i := slices.IndexFunc(s.container.Env, isToken); i >= 0 {
		c.Env = withEntry(c.Env, s.container.Env[i], isToken)
	}
	return in.withGuardSettings(c)
}

// ownContainer keeps what the API server and other webhooks have added to a container of Assay's.
func (in injection) ownContainer(existing []container, name string) container {
	c, found := findContainer(existing, name)
	if !found {
		// A kubelet would not start this container as root. Elsewhere a platform may choose the user.
		user := ""
		if in.podIsRoot {
			user = fmt.Sprintf(`"runAsUser": %d, `, imageUser)
		}
		c = container{Name: name, Rest: fmt.Appendf(nil, ownSettings, user)}
	}
	c.Image, c.Args, c.RestartPolicy = in.image, nil, ""
	return c
}

// wrap returns a server's container with the guard in front of its command.
func (in injection) wrap(s *server) container {
	c := s.container
	c.Command = slices.Concat(s.guardCommand(), []string{"--"}, serverCommand(c))
	return in.withGuardSettings(c)
}

func (in injection) withGuardSettings(c container) container {
	workload := variable{Name: workloadVariable, Value: in.workload}
	c.Env = withEntry(c.Env, workload, func(v variable) bool { return v.Name == workloadVariable })
	for _, m := range guardMounts {
		c.Mounts = withEntry(c.Mounts, m, func(old mount) bool { return old.Name == m.Name })
	}
	return c
}

func (s *server) guardCommand() []string {
	home := path.Join(homeDir, s.container.Name)
	return []string{copiedBinary, "guard", escape(s.ref.String()), "--in-pod", "--home", home}
}

func (s *server) sidecarName() string {
	name := sidecarPrefix + s.container.Name
	if len(name) > maxNameLength {
		return sidecarPrefix + manifest.Sum([]byte(name)).Hex()[:16]
	}
	return name
}

// serverCommand returns a container's command, without a guard that is in front of it already.
func serverCommand(c container) []string {
	if i := slices.Index(c.Command, "--"); i > 0 && c.Command[0] == copiedBinary {
		return c.Command[i+1:]
	}
	return c.Command
}

// checkMounts fails if a container could replace the guard, its trust or its state.
func checkMounts(c container, isGuard bool) error {
	for _, m := range c.Mounts {
		switch at := path.Join("/", m.Path); {
		case isOwnMount(m) && !isGuard:
			return fmt.Errorf("only a guard may mount the volume %s", m.Name)
		case isOwnMount(m) || !isGuard:
		case at == "/" || slices.ContainsFunc([]string{imageBinary, binDir, trustDir, homeDir}, func(own string) bool {
			return strings.HasPrefix(at+"/", own+"/")
		}):
			return fmt.Errorf("the mount at %s would hide Assay's files", m.Path)
		}
	}
	return nil
}

// escape keeps the kubelet from reading $(NAME) as a variable.
func escape(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// withEntry returns a copy of a list in which want stands once, in the place of the first entry that matches.
func withEntry[T any](list []T, want T, matches func(T) bool) []T {
	at := slices.IndexFunc(list, matches)
	others := slices.DeleteFunc(slices.Clone(list), matches)
	if at < 0 {
		at = len(others)
	}
	return slices.Insert(others, at, want)
}

// appendChange adds a patch that sets one of the pod's lists, unless the list stays the same.
func appendChange[T any](patches []patch, name string, before, after []T) ([]patch, error) {
	if reflect.DeepEqual(before, after) {
		return patches, nil
	}
	value, err := json.Marshal(after)
	return append(patches, patch{Op: "add", Path: "/spec/" + name, Value: value}), err
}
