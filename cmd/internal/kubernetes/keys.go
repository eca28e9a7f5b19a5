package kubernetes

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry"
	"github.com/assay-mcp/assay/verify/outbound"
)

const (
	adminTokenFile = "admin.token"
	// maxSecretBytes has room for the largest Secret that Kubernetes stores.
	maxSecretBytes = 2 << 20
)

var errNoSecret, errConflict = errors.New("the Secret does not exist"), errors.New("another replica was first")

func keysCommand(a *cli.App) *cobra.Command {
	var o registry.Options
	var name, account string
	cmd := cli.Command("keys --secret NAME --data DIR", cli.Args(0, 0),
		`Fill a replica's data folder from the Secret that all replicas share

If the Secret does not exist, this makes the registry's key and begins its ledger.`)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if name == "" || o.Dir == "" || o.DatabaseURL == "" {
			return cli.UsageError(cmd, "--secret, --data and --database-url are required")
		}
		o.Log = slog.New(slog.NewTextHandler(cli.Stderr, nil))
		store, err := openSecretStore(account, name)
		if err == nil {
			err = shareKeys(cmd.Context(), store, o)
		}
		if err != nil {
			return cli.Exit(cli.Undecided, err)
		}
		a.Out.Line("%s has the registry's key from the Secret %s", o.Dir, name)
		return nil
	}
	f := cmd.Flags()
	f.StringVar(&name, "secret", "", "`name` of the Secret in this pod's namespace")
	f.StringVar(&account, "service-account", "/var/run/secrets/kubernetes.io/serviceaccount",
		"`folder` with the pod's token, namespace and ca.crt")
	cli.DefineSettings(f, func(f *pflag.FlagSet) {
		f.StringVar(&o.Dir, "data", "", "the replica's data `folder`")
		f.StringVar(&o.DatabaseURL, "database-url", "", "`URL` of the registry's Postgres")
		f.StringVar(&o.OCIRepository, "oci-repository", "", "`HOST/PATH` of the registry's blobs")
		f.Var(cli.TextFlag("name", &o.Origin), "origin", "permanent name, set at the first start (default: random)")
	})
	return cmd
}

// shareKeys stores a new key before the ledger begins, so no crash can leave a ledger without its key. The files say
// that the ledger has not begun until the Secret has the first admin token. Each step may be repeated, and replicas may
// take them at the same time.
func shareKeys(ctx context.Context, store secretStore, o registry.Options) error {
	s, err := store.call(ctx, http.MethodGet, nil)
	if errors.Is(err, errNoSecret) {
		s = &secret{}
		if s.Data, err = registry.NewDataFiles(ctx, o.Origin); err == nil {
			s, err = store.call(ctx, http.MethodPost, s)
		}
	}
	if errors.Is(err, errConflict) {
		s, err = store.call(ctx, http.MethodGet, nil)
	}
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.Dir, 0o700); err != nil {
		return err
	}
	for name, data := range s.Data {
		if name == adminTokenFile {
			continue
		}
		if err := cli.WriteFile(filepath.Join(o.Dir, filepath.Base(name)), data, 0o600); err != nil {
			return err
		}
	}
	if _, isFirstStart := s.Data[registry.FirstStartFile]; !isFirstStart {
		return nil
	}
	if s.Data[adminTokenFile], err = beginLedger(ctx, o); err != nil {
		return err
	}
	delete(s.Data, registry.FirstStartFile)
	if _, err = store.call(ctx, http.MethodPut, s); errors.Is(err, errConflict) {
		return nil
	}
	return err
}

// beginLedger starts the registry once, and returns an admin token. It makes a new token even if there is one, since
// the replica that made that one may have died before it stored it.
func beginLedger(ctx context.Context, o registry.Options) ([]byte, error) {
	o.NewAdminToken = true
	r, err := registry.Open(ctx, o)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(o.Dir, adminTokenFile)
	token, err := os.ReadFile(path)
	return token, cmp.Or(err, r.Close(), os.Remove(path))
}

// A secret is a Kubernetes Secret. Its resource version makes a write fail if someone else has written first.
type secret struct {
	Metadata struct {
		Name            string `json:"name"`
		ResourceVersion string `json:"resourceVersion,omitempty"`
	} `json:"metadata"`
	Data map[string][]byte `json:"data"`
}

// A secretStore reads and writes one Secret, as the pod's service account.
type secretStore struct {
	client           *http.Client
	url, name, token string
}

func openSecretStore(account, name string) (secretStore, error) {
	token, tokenErr := cli.ReadToken(filepath.Join(account, "token"))
	namespace, namespaceErr := cli.ReadToken(filepath.Join(account, "namespace"))
	authority, err := cli.ReadFile(filepath.Join(account, "ca.crt"), cli.MaxSmallFile)
	if err := cmp.Or(tokenErr, namespaceErr, err); err != nil {
		return secretStore{}, cli.WithHint(err, "this command runs in a pod, with a service account")
	}
	transport := outbound.NewTransport()
	transport.Proxy, transport.TLSClientConfig = nil, &tls.Config{RootCAs: x509.NewCertPool()}
	transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(authority)
	client := outbound.ClientWith(transport)
	client.Timeout = cli.DefaultTimeout
	host := net.JoinHostPort(os.Getenv("KUBERNETES_SERVICE_HOST"), os.Getenv("KUBERNETES_SERVICE_PORT"))
	return secretStore{client, "https://" + host + "/api/v1/namespaces/" + namespace + "/secrets", name, token}, nil
}

// call gets, creates or replaces the Secret, and returns it as the API server has it.
func (st secretStore) call(ctx context.Context, method string, s *secret) (*secret, error) {
	url, body := st.url+"/"+st.name, []byte(nil)
	if method == http.MethodPost {
		url = st.url
	}
	if s != nil {
		s.Metadata.Name = st.name
		var err error
		if body, err = json.Marshal(s); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + st.token}, "Content-Type": {"application/json"}}
	resp, err := st.client.Do(req)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the Kubernetes API: %w", err)
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK, http.StatusCreated:
		var stored secret
		return &stored, json.UnmarshalRead(io.LimitReader(resp.Body, maxSecretBytes), &stored)
	case http.StatusNotFound:
		return nil, errNoSecret
	case http.StatusConflict:
		return nil, errConflict
	}
	return nil, fmt.Errorf("the Kubernetes API answered %s for the Secret %s", resp.Status, st.name)
}
