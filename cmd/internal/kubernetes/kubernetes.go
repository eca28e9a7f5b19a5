// Package kubernetes has the commands that the Helm chart and the webhook run in pods. People do not run them.
//
// The webhook's decisions are in api/admission. The commands speak to the API server with net/http alone.
package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/api/admission"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/service"
	"github.com/assay-mcp/assay/signing/ledger"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
	"github.com/assay-mcp/assay/verify"
)

const readTimeout = 30 * time.Second

// Command returns the group of commands.
func Command(a *cli.App) *cobra.Command {
	return cli.Group("kubernetes", "Commands that the Helm chart runs in its pods",
		webhookCommand(a), prepareCommand(a), listeningCommand(), keysCommand(a))
}

// trustFlags describe the trust of guards in pods.
type trustFlags struct{ settings, anchor string }

func (o *trustFlags) define(f *pflag.FlagSet) {
	f.StringVar(&o.settings, "trust", "{}", "the members of a client's trust file, as a `JSON` object")
	f.StringVar(&o.anchor, "anchor", "", "also trust the registry at --registry, whose trust.json is this `file`")
}

func (o *trustFlags) read(a *cli.App) (verify.Trust, error) {
	var settings struct {
		MediaType string `json:"mediaType"`
		verify.Trust
	}
	if err := strictjson.Decode([]byte(o.settings), &settings); err != nil {
		return verify.Trust{}, fmt.Errorf("--trust: %w", err)
	}
	if o.anchor == "" {
		return settings.Trust, nil
	}
	if a.Registry == "" {
		return verify.Trust{}, errors.New("--anchor needs --registry, the URL at which pods reach the registry")
	}
	anchor, err := cli.ParseFile(o.anchor, cli.MaxSmallFile, ledger.ParseAnchor)
	if err == nil {
		err = settings.Add(verify.Registry{Anchor: anchor, URL: a.Registry})
	}
	return settings.Trust, err
}

func webhookCommand(a *cli.App) *cobra.Command {
	var o admission.Options
	var trust trustFlags
	var serving service.Flags
	var listen string
	cmd := cli.Command("webhook --image IMAGE --anchor FILE --registry URL", cli.Args(0, 0),
		"Serve the admission webhook that guards the MCP servers in pods")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if o.Image == "" || trust.anchor == "" {
			return cli.UsageError(cmd, "--image and --anchor are required")
		}
		v, err := a.Verifier()
		if err != nil {
			return err
		}
		o.Verifier = (&webhookTrust{app: a, flags: trust, verifier: v}).current
		_, _, err = o.Verifier()
		if err := cmp.Or(err, serving.LoadTLS()); err != nil {
			return err
		}
		listener, scheme, err := serving.Listen(listen)
		if err != nil {
			return err
		}
		server := &http.Server{
			Handler: admission.New(o), ReadTimeout: readTimeout, ErrorLog: log.New(cli.Stderr, "assay webhook: ", 0),
		}
		return service.Serve(cmd.Context(), server, listener, serving.DrainTimeout(), func(ctx context.Context) error {
			cli.Notice("serving the webhook at %s%s", scheme, listener.Addr())
			<-ctx.Done()
			return nil
		})
	}
	f := cmd.Flags()
	f.StringVar(&listen, "listen", "127.0.0.1:8443", "`address` to listen on")
	f.StringVar(&o.Image, "image", "", "`image` from which pods get the assay binary")
	f.BoolVar(&o.WarnOnly, "warn-only", false, "admit every pod unchanged, and only warn")
	trust.define(f)
	serving.Define(f)
	return cmd
}

// webhookTrust keeps the webhook's own trust equal to what it gives to pods.
type webhookTrust struct {
	app      *cli.App
	flags    trustFlags
	verifier *verify.Verifier

	// mu guards written, the trust file that the verifier has now.
	mu      sync.Mutex
	written string
}

// current reads the registry's trust.json for each pod, because the kubelet replaces it after a rotation of the key.
func (w *webhookTrust) current() (*verify.Verifier, []byte, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	trust, err := w.flags.read(w.app)
	if err != nil {
		return nil, nil, err
	}
	data, err := trust.Encode()
	if err == nil && string(data) != w.written {
		err = w.verifier.EditTrust(func(t *verify.Trust) error {
			*t = trust
			return nil
		})
	}
	if err != nil {
		return nil, nil, err
	}
	w.written = string(data)
	return w.verifier, data, nil
}

func prepareCommand(a *cli.App) *cobra.Command {
	var flags trustFlags
	var binDir, trustDir string
	var admitted []string
	cmd := cli.Command("prepare --trust-dir DIR [--bin DIR]", cli.Args(0, 0),
		"Write the trust file, and copy this program, for a pod's other containers")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if trustDir == "" {
			return cli.UsageError(cmd, "--trust-dir is required")
		}
		trust, err := flags.read(a)
		if err != nil {
			return err
		}
		if trust.Admitted, err = cli.ParseEach(admitted, manifest.ParseRef); err != nil {
			return err
		}
		data, err := trust.Encode()
		if err == nil {
			err = cli.WriteFile(filepath.Join(trustDir, verify.TrustFileName), data, 0o644)
		}
		if err != nil || binDir == "" {
			return err
		}
		return copySelf(filepath.Join(binDir, "assay"))
	}
	f := cmd.Flags()
	flags.define(f)
	f.StringVar(&trustDir, "trust-dir", "", "`folder` for the trust file")
	f.StringVar(&binDir, "bin", "", "`folder` for a copy of this program")
	f.StringArrayVar(&admitted, "admitted", nil, "`release` that the webhook has admitted to this pod")
	return cmd
}

func listeningCommand() *cobra.Command {
	cmd := cli.Command("listening HOST:PORT", cli.Args(1, 1), "Succeed if this pod's guard accepts connections")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := new(net.Dialer).DialContext(cmd.Context(), "tcp", args[0])
		if err != nil {
			return cli.Exit(cli.Failed, err)
		}
		return conn.Close()
	}
	return cmd
}

func copySelf(to string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	program, err := os.ReadFile(self)
	if err != nil {
		return err
	}
	return cli.WriteFile(to, program, 0o755)
}
