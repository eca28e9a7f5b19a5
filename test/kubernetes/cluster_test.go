package kubernetes_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/assay-mcp/assay/test/internal/rig"
)

// A cluster is a real kube-apiserver and etcd on loopback. It has no controllers and no kubelet.
type cluster struct {
	t                   *testing.T
	dir, address, token string
	client              *http.Client
}

// background runs a program until the test ends or stop is called. A failed test shows the end of its output.
func background(t *testing.T, cmd *exec.Cmd) (stop func()) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	check(t, err)
	cmd.Stdout, cmd.Stderr = log, log
	check(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(func() {
		stop()
		_ = log.Close()
		if output, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("%s:\n%s", filepath.Base(cmd.Path), output[max(0, len(output)-1500):])
		}
	})
	return stop
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startCluster(t *testing.T) *cluster {
	c := &cluster{t: t, dir: t.TempDir(), address: rig.FreeAddress(t), token: rand.Text()}
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	check(t, err)
	block := &pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}
	check(t, os.WriteFile(c.path("sa.key"), pem.EncodeToMemory(block), 0o600))
	check(t, os.WriteFile(c.path("tokens.csv"), []byte(c.token+",admin,1,system:masters\n"), 0o600))

	etcd, peer := "http://"+rig.FreeAddress(t), "http://"+rig.FreeAddress(t)
	background(t, exec.Command(rig.Tool(t, "etcd"), "--data-dir", c.path("etcd"), "--listen-client-urls", etcd,
		"--advertise-client-urls", etcd, "--listen-peer-urls", peer))
	_, port, _ := net.SplitHostPort(c.address)
	background(t, exec.Command(rig.Tool(t, "kube-apiserver"), "--etcd-servers", etcd, "--bind-address", "127.0.0.1",
		"--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--secure-port", port,
		"--cert-dir", c.dir, "--token-auth-file", c.path("tokens.csv"), "--authorization-mode", "RBAC",
		"--service-account-issuer", "https://test.invalid", "--service-account-key-file", c.path("sa.key"),
		"--service-account-signing-key-file", c.path("sa.key"), "--service-cluster-ip-range", "10.0.0.0/24"))

	rig.Eventually(t, "the API server is ready", func() bool {
		authority, _ := os.ReadFile(c.path("apiserver.crt"))
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(authority)
		c.client = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}}}
		return c.try(http.MethodGet, "/readyz", "").status == http.StatusOK
	})
	return c
}

func (c *cluster) path(name string) string { return filepath.Join(c.dir, name) }

type answer struct {
	status   int
	body     []byte
	warnings []string
}

// try makes a request as the cluster's admin. A PATCH is a strategic merge.
func (c *cluster) try(method, path, body string) answer {
	req, err := http.NewRequest(method, "https://"+c.address+path, strings.NewReader(body))
	check(c.t, err)
	req.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Content-Type": {"application/json"}}
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	resp, err := c.client.Do(req)
	if err != nil {
		return answer{body: []byte(err.Error())}
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return answer{resp.StatusCode, data, resp.Header.Values("Warning")}
}

// call requires success, and decodes the answer.
func call[T any](c *cluster, method, path, body string) (value T) {
	c.t.Helper()
	a := c.try(method, path, body)
	if a.status/100 != 2 {
		c.t.Fatalf("%s %s: %d %s", method, path, a.status, a.body)
	}
	check(c.t, json.Unmarshal(a.body, &value))
	return value
}

// addNamespace makes a namespace at Pod Security's restricted level. guard is the value of Assay's label, or "".
func (c *cluster) addNamespace(name, guard string) {
	labels := `"pod-security.kubernetes.io/enforce": "restricted"`
	if guard != "" {
		labels += fmt.Sprintf(`, "assay-mcp.github.io/guard": %q`, guard)
	}
	call[struct{}](c, http.MethodPost, "/api/v1/namespaces",
		fmt.Sprintf(`{"metadata": {"name": %q, "labels": {%s}}}`, name, labels))
	call[struct{}](c, http.MethodPost, "/api/v1/namespaces/"+name+"/serviceaccounts", `{"metadata":{"name":"default"}}`)
}

func (c *cluster) secret(namespace, name string) map[string][]byte {
	c.t.Helper()
	path := "/api/v1/namespaces/" + namespace + "/secrets/" + name
	return call[struct{ Data map[string][]byte }](c, http.MethodGet, path, "").Data
}

// helm runs Helm against the cluster, and returns its output.
func (c *cluster) helm(args ...string) (string, error) {
	cmd := exec.Command(rig.Tool(c.t, "helm"), args...)
	cmd.Env = []string{
		"HOME=" + c.dir, "HELM_KUBEAPISERVER=https://" + c.address, "HELM_KUBETOKEN=" + c.token,
		"HELM_KUBECAFILE=" + c.path("apiserver.crt"), "HELM_NAMESPACE=" + ownNamespace,
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("helm %s: %w\n%s", args[0], err, out)
	}
	return string(out), err
}

// The types below have the members of a pod that a kubelet needs to run it.

type podSpec struct {
	ServiceAccountName         string
	InitContainers, Containers []container
	Volumes                    []volume
}

type container struct {
	Name, Image, RestartPolicy string
	Command, Args              []string
	Env                        []struct {
		Name, Value string
		ValueFrom   *struct{ SecretKeyRef struct{ Name, Key string } }
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}

	StartupProbe, LivenessProbe, ReadinessProbe probe
}

type probe struct {
	Exec    struct{ Command []string }
	HTTPGet struct{ Path string }
}

type volume struct {
	Name   string
	Secret *struct {
		SecretName string
		Items      []struct{ Key, Path string }
	}
	Projected *struct{}
}

// A localPod stands in for the kubelet. It runs a container's own command line as a local process, in a root folder
// that has the pod's volumes at their paths.
type localPod struct {
	cluster   *cluster
	namespace string
	podSpec
	dir string
}

func (c *cluster) schedule(namespace string, spec podSpec) *localPod {
	p := &localPod{cluster: c, namespace: namespace, podSpec: spec, dir: c.t.TempDir()}
	for _, v := range spec.Volumes {
		check(c.t, os.Mkdir(filepath.Join(p.dir, v.Name), 0o777))
		for name, data := range p.filesOf(v) {
			check(c.t, os.WriteFile(filepath.Join(p.dir, v.Name, name), data, 0o644))
		}
	}
	return p
}

func (p *localPod) filesOf(v volume) map[string][]byte {
	c := p.cluster
	switch {
	case v.Projected != nil:
		path := "/api/v1/namespaces/" + p.namespace + "/serviceaccounts/" + p.ServiceAccountName + "/token"
		token := call[struct{ Status struct{ Token string } }](c, http.MethodPost, path, "{}").Status.Token
		authority, err := os.ReadFile(c.path("apiserver.crt"))
		check(c.t, err)
		return map[string][]byte{"token": []byte(token), "namespace": []byte(p.namespace), "ca.crt": authority}
	case v.Secret == nil:
		return nil
	case v.Secret.Items == nil:
		return c.secret(p.namespace, v.Secret.SecretName)
	}
	files := map[string][]byte{}
	for _, item := range v.Secret.Items {
		files[item.Path] = c.secret(p.namespace, v.Secret.SecretName)[item.Key]
	}
	return files
}

// command returns a container's process. more follows its arguments, to move a listener to loopback.
func (p *localPod) command(c container, more ...string) *exec.Cmd {
	args := []string{"--die-with-parent", "--proc", "/proc", "--dev", "/dev"}
	if c.Image == assayImage {
		args = append(args, "--ro-bind", filepath.Join(rig.Bin, "assay"), "/assay")
	} else {
		args = append(args, "--ro-bind", filepath.Join(rig.Bin, "fakeserver"), "/server")
		args = append(args, "--bind", p.cluster.dir, "/app")
	}
	// A binary that was built with cgo needs the machine's C library.
	args = append(args, "--ro-bind-try", "/lib", "/lib", "--ro-bind-try", "/lib64", "/lib64")
	for _, m := range c.VolumeMounts {
		bind := "--bind"
		if m.ReadOnly {
			bind = "--ro-bind"
		}
		args = append(args, bind, filepath.Join(p.dir, m.Name), m.MountPath)
	}
	args = append(args, "--remount-ro", "/", "--")
	for _, word := range append(c.Command, c.Args...) {
		args = append(args, strings.ReplaceAll(word, "$$", "$"))
	}
	cmd := exec.Command(rig.Tool(p.cluster.t, "bwrap"), append(args, more...)...)
	host, port, _ := net.SplitHostPort(p.cluster.address)
	cmd.Env = []string{"KUBERNETES_SERVICE_HOST=" + host, "KUBERNETES_SERVICE_PORT=" + port}
	for _, v := range c.Env {
		if from := v.ValueFrom; from != nil {
			v.Value = string(p.cluster.secret(p.namespace, from.SecretKeyRef.Name)[from.SecretKeyRef.Key])
		}
		cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
	}
	return cmd
}

// initialize runs the first init container of each pod, all at once.
func initialize(t *testing.T, pods ...*localPod) {
	t.Helper()
	var running []*exec.Cmd
	for _, p := range pods {
		cmd := p.command(p.InitContainers[0])
		cmd.Stderr = new(bytes.Buffer)
		check(t, cmd.Start())
		running = append(running, cmd)
	}
	for _, cmd := range running {
		if err := cmd.Wait(); err != nil {
			t.Fatalf("the init container failed: %v\n%s", err, cmd.Stderr)
		}
	}
}

// serve runs a container that listens, and waits until it does.
func (p *localPod) serve(c container, address string, more ...string) (stop func()) {
	stop = background(p.cluster.t, p.command(c, more...))
	rig.Eventually(p.cluster.t, c.Name+" listens", func() bool { return listens(address) })
	return stop
}

func listens(address string) bool {
	conn, err := net.Dial("tcp", address)
	return err == nil && conn.Close() == nil
}
