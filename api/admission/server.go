package admission

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/diff"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
)

// Each annotation's key is one of these prefixes, followed by the name of a container.
const (
	domain = ".assay-mcp.github.io/"
	// serverKey names the catalog server that the container runs, or says notAServer.
	serverKey = "server" + domain
	// urlKey says where an HTTP server listens, and listenKey where its guard does.
	urlKey, listenKey = "url" + domain, "listen" + domain

	notAServer    = "none"
	defaultListen = "127.0.0.1:8090"
)

// A server is a container that an annotation declares to be an MCP server.
type server struct {
	container container
	// ref gets its version from check, if the annotation has none.
	ref manifest.Ref
	// url is empty for a server on stdio.
	url, listen string
}

// annotations returns those of a pod's annotations that are meant for Assay.
func (p *pod) annotations() map[string]string {
	own := maps.Clone(p.Metadata.Annotations)
	maps.DeleteFunc(own, func(key, _ string) bool { return !strings.Contains("."+key, domain) })
	return own
}

// declaredServers reads a new pod's annotations. It refuses one that it does not understand, since a typing mistake
// would otherwise leave a server without its guard.
func declaredServers(p *pod) (servers []*server, _ error) {
	annotations := p.annotations()
	listening := map[string]bool{}
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		name := strings.TrimSpace(annotations[serverKey+c.Name])
		if name == "" || name == notAServer {
			continue
		}
		s, err := newServer(c, name, annotations[urlKey+c.Name], annotations[listenKey+c.Name])
		if err == nil && s.url != "" && listening[s.listen] {
			err = fmt.Errorf("another guard listens on %s; choose an address with %s", s.listen, listenKey+c.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("container %q: %w", c.Name, err)
		}
		servers, listening[s.listen] = append(servers, s), true
		for _, prefix := range []string{serverKey, urlKey, listenKey} {
			delete(annotations, prefix+c.Name)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		// A container that is no server need not exist yet, so that a pod can allow a debugging container.
		if !strings.HasPrefix(key, serverKey) || annotations[key] != notAServer {
			return nil, fmt.Errorf("the annotation %s is not understood; write %sCONTAINER: NAME@VERSION, "+
				"with the name of one of the pod's containers", key, serverKey)
		}
	}
	return servers, nil
}

func newServer(c container, name, url, listen string) (*server, error) {
	ref, err := manifest.ParseRef(name)
	s := &server{container: c, ref: ref, url: url, listen: listen}
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s: %w", serverKey+c.Name, err)
	case isInjected(c.Name):
		return nil, errors.New("its name is kept for Assay's own containers")
	case url == "" && listen != "":
		return nil, fmt.Errorf("%s is for an HTTP server, and needs %s too", listenKey+c.Name, urlKey+c.Name)
	case url == "" && len(serverCommand(c)) == 0:
		return nil, errors.New(`it has no "command"; copy the image's entry point there, since a webhook cannot see it`)
	case url == "":
		return s, nil
	case !outbound.IsLoopbackURL(url):
		return nil, fmt.Errorf("%s must be a loopback URL, such as http://127.0.0.1:3000/mcp", urlKey+c.Name)
	case listen == "":
		s.listen = defaultListen
	}
	if _, _, err := net.SplitHostPort(s.listen); err != nil {
		return nil, fmt.Errorf("%s takes HOST:PORT, such as %s", listenKey+c.Name, defaultListen)
	}
	return s, nil
}

// check fails unless the release is approved and not withdrawn, and the container may run it.
func (s *server) check(ctx context.Context, v *verify.Verifier) error {
	launch := lock.Launch{URL: s.url}
	if s.url == "" {
		launch.Command = slices.Concat(serverCommand(s.container), s.container.Args)
	}
	release, err := v.CheckContainer(ctx, verify.Container{Ref: s.ref, Image: s.container.Image, Launch: launch})
	if problem, ok := errors.AsType[*verify.Problem](err); ok {
		return fmt.Errorf("%s: %w", problem.Code, err)
	} else if err != nil {
		return err
	}
	s.ref = release.Manifest().Ref()
	return nil
}

// checkAllDeclared fails for a new container that is neither guarded nor declared to be no MCP server.
func checkAllDeclared(p, old *pod) error {
	annotations := p.annotations()
	// A container may have the name of one of Assay's only if [injection.patches] checks it.
	injected := map[string]bool{}
	if servers, _ := declaredServers(p); old == nil {
		for _, s := range servers {
			injected[prepareContainer] = true
			injected[s.sidecarName()] = s.url != ""
		}
	}
	for _, c := range p.allContainers() {
		if old != nil {
			if _, existed := findContainer(old.allContainers(), c.Name); existed {
				continue
			}
		}
		if strings.TrimSpace(annotations[serverKey+c.Name]) == "" && !injected[c.Name] {
			return fmt.Errorf("container %q: this namespace requires the annotation %s, with the name of "+
				"a catalog server, or with %q if the container is no MCP server", c.Name, serverKey+c.Name, notAServer)
		}
	}
	return nil
}

// checkUpdate refuses the changes to a running pod that could replace a checked server. It does not ask the registry,
// so that a pod whose release has been withdrawn can still be relabelled and deleted.
func checkUpdate(p, old *pod) error {
	annotations := old.annotations()
	if !maps.Equal(p.annotations(), annotations) {
		return errors.New("a pod's annotations for Assay cannot be changed; create a new pod")
	}
	for _, c := range p.allContainers() {
		before, existed := findContainer(old.allContainers(), c.Name)
		name, declared := annotations[serverKey+c.Name]
		if existed && c.Image != before.Image && (declared && name != notAServer || isInjected(c.Name)) {
			return fmt.Errorf("the image of the guarded container %q cannot be changed; create a new pod", c.Name)
		}
		if !existed && slices.ContainsFunc(c.Mounts, isOwnMount) {
			return fmt.Errorf("container %q: it may not mount Assay's volumes", c.Name)
		}
	}
	return nil
}

// visible spells out invisible characters, since kubectl prints the message on a terminal.
func visible(err error) string { return diff.Visible(err.Error()) }
