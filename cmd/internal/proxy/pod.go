package proxy

import (
	"context"
	"errors"
	"net"

	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/guard"
	"github.com/assay-mcp/assay/verify/lock"
	"github.com/assay-mcp/assay/verify/outbound"
)

// podFlags are the flags that the Kubernetes webhook gives to a guard.
type podFlags struct {
	inPod bool
	url   string
}

func (o *podFlags) define(f *pflag.FlagSet) {
	f.BoolVar(&o.inPod, "in-pod", false, "pin the release that the Kubernetes webhook has admitted to this pod")
	f.StringVar(&o.url, "url", "", "with --in-pod, the `URL` at which the pod's server listens")
}

// newPodGuard pins a container's own command or URL, and guards that.
func (o *guardFlags) newPodGuard(ctx context.Context, a *cli.App, name string) (*guard.Guard, error) {
	if !o.pod.inPod {
		return nil, errors.New("--url goes with --in-pod; elsewhere the guard takes its URL from the pin")
	}
	ref, err := manifest.ParseRef(name)
	if err != nil {
		return nil, err
	}
	// A new pod has no stored status, and its settings must not keep it from starting.
	a.Offline = false
	v, err := a.Verifier()
	if err != nil {
		return nil, err
	}
	v, pin, err := v.Pinner().PinContainer(ctx, ref, lock.Launch{Command: o.Command, URL: o.pod.url})
	if err != nil {
		return nil, err
	}
	host, _, _ := net.SplitHostPort(o.listen)
	o.Command, o.AnyHost = nil, !outbound.IsLoopback(host)
	// A pod's stderr is its log, and no client shows that to a model.
	o.ServerStderr = cli.Stderr
	return guard.New(ctx, v, pin, o.Options)
}
