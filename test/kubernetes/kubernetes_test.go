// Package kubernetes_test installs the Helm chart into a real API server, and runs its pods as local processes.
package kubernetes_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/assay-mcp/assay/test/internal/rig"
)

func TestMain(m *testing.M) { os.Exit(rig.Main(m)) }

const (
	ownNamespace = "assay"
	assayImage   = "images.example/assay:1"
	imageDigest  = "sha256:1111111111111111111111111111111111111111111111111111111111111111"
	serverImage  = "mirror.example/acme/notes@" + imageDigest

	notes    = `"server.assay-mcp.github.io/notes": "com.acme/notes"`
	tools    = `{"tools": [{"name": "search", "description": "Search the notes.", "inputSchema": {"type": "object"}}]}`
	security = `"securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false,
		"capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"}}`
)

// An installation is the chart in a cluster, with a running registry and webhook.
type installation struct {
	*cluster
	values                          []string
	registryAddress, webhookAddress string
	admin                           *rig.User
	issuer                          *rig.Issuer
	stopWebhook                     func()
}

// in returns the installation for use in a subtest.
func (in installation) in(t *testing.T) *installation {
	c := *in.cluster
	c.t, in.cluster = t, &c
	return &in
}

func TestChartAndWebhook(t *testing.T) {
	rig.Slow(t)
	in := install(t)
	in.addNamespace("agents", "annotated")
	in.addNamespace("strict", "required")
	in.addNamespace("other", "")
	in.release("com.acme/notes", "1.0.0")
	rig.Eventually(t, "the API server uses the webhook", func() bool {
		answer := in.tryPod("strict", podJSON("", notesContainer()))
		return bytes.Contains(answer.body, []byte("requires the annotation"))
	})
	t.Run("a server on stdio is guarded", func(t *testing.T) { in.in(t).testStdio() })
	t.Run("an HTTP server gets a sidecar", func(t *testing.T) { in.in(t).testSidecar() })
	t.Run("the gateway serves the catalog", func(t *testing.T) { in.in(t).testGateway() })
	t.Run("refusals name their cause", func(t *testing.T) { in.in(t).testRefusals() })
	t.Run("a running pod keeps its guard", func(t *testing.T) { in.in(t).testUpdates() })
	t.Run("a withdrawal reaches pods", func(t *testing.T) { in.in(t).testWithdrawal() })
	t.Run("the webhook fails closed", func(t *testing.T) { in.in(t).testWebhookDown() })
	t.Run("an upgrade to warnings keeps the key", func(t *testing.T) { in.in(t).testUpgrade() })
}

func chart() string { return filepath.Join(rig.Root(), "cmd", "assay", "chart") }

func install(t *testing.T) *installation {
	in := &installation{
		cluster:         startCluster(t),
		registryAddress: rig.FreeAddress(t),
		webhookAddress:  rig.FreeAddress(t),
		issuer:          rig.NewIssuer(t, "gateway"),
	}
	_, database := rig.Postgres(t, "assay", "made-for-this-test")
	in.addNamespace(ownNamespace, "required")
	call[struct{}](in.cluster, http.MethodPost, "/api/v1/namespaces/assay/secrets", fmt.Sprintf(
		`{"metadata": {"name": "db"}, "stringData": {"url": %q, "key": %q}}`,
		strings.Replace(database, "@", ":made-for-this-test@", 1), strings.Repeat("k", 32)))
	if out, err := in.helm("install", "assay", chart()); err == nil || !strings.Contains(out, "databaseSecret") {
		t.Fatalf("the chart has a default for the database: %s", out)
	}
	in.values = []string{"--set", strings.Join([]string{
		"image=" + assayImage, "registry.databaseSecret=db", "registry.url=http://" + in.registryAddress,
		"registry.ociRepository=" + rig.DockerRegistry(t, "REGISTRY_STORAGE_DELETE_ENABLED=true").Address + "/mcp",
		"webhook.url=https://" + in.webhookAddress, "trust.require_locked=true,trust.bound_launches=true",
		"gateway.enabled=true,gateway.oidc.audience=gateway,gateway.oidc.issuer=" + in.issuer.URL,
		"gateway.oidc.scopes=mcp:use,gateway.publicURL=https://gateway.example/mcp",
		"gateway.databaseSecret=db,gateway.loginSecret=db",
		"gateway.env[0].name=ASSAY_TOOL_NAMES,gateway.env[0].value=portable",
	}, ",")}
	withRuntimes := append([]string{"install", "assay", chart(), "--set", "gateway.image=runtimes"}, in.values...)
	if out, err := in.helm(withRuntimes...); err == nil || !strings.Contains(out, "gateway.dataClaim") {
		t.Fatalf("the chart lets local servers lose their data: %s", out)
	}
	out, err := in.helm(append([]string{"install", "assay", chart()}, in.values...)...)
	check(t, err)
	if !strings.Contains(out, "admin.token") || !strings.Contains(out, "trust.json") {
		t.Errorf("the notes do not say how to begin:\n%s", out)
	}

	first, second := in.podOf("registry"), in.podOf("registry")
	initialize(t, first, second)
	keys := in.secret(ownNamespace, "assay-keys")
	for _, replica := range []*localPod{first, second} {
		key, err := os.ReadFile(filepath.Join(replica.dir, "data", "registry", "registry.key"))
		if err != nil || !bytes.Equal(key, keys["registry.key"]) {
			t.Fatalf("a replica does not have the shared key: %v", err)
		}
	}
	second.serve(second.Containers[0], in.registryAddress, "--listen="+in.registryAddress)
	in.probe(second.Containers[0], "http://"+in.registryAddress)
	in.startWebhook()

	in.admin = rig.NewUser(t)
	token := strings.TrimSpace(string(keys["admin.token"]))
	in.admin.Use(&rig.Registry{URL: "http://" + in.registryAddress, Token: token})
	check(t, rig.WriteKey(filepath.Join(in.admin.Dir, "acme")))
	in.admin.Assay("publisher", "add", "acme", "--key", "acme.pub", "--namespace", "com.acme")
	in.admin.Write("org.yaml", "checkIn: true\naccess: [{groups: [staff], servers: [com.acme/remote]}]\n")
	in.admin.Write("trust.json", string(keys["trust.json"]))
	in.admin.Assay("trust", "add", "trust.json")
	in.admin.Assay("org", "apply", "org.yaml")
	check(t, os.WriteFile(in.path("tools.json"), []byte(`{"result": {"content": []},`+tools[1:]), 0o644))
	return in
}

// podOf creates a pod as a part's Deployment would. So it has passed Pod Security.
func (in *installation) podOf(part string) *localPod {
	type deployment struct {
		Spec struct {
			Template struct{ Spec json.RawMessage }
		}
	}
	d := call[deployment](in.cluster, http.MethodGet, "/apis/apps/v1/namespaces/assay/deployments/assay-"+part, "")
	pod := fmt.Sprintf(`{"metadata": {"generateName": "p-"}, "spec": %s}`, d.Spec.Template.Spec)
	return in.createPod(ownNamespace, pod)
}

func (in *installation) startWebhook() {
	p := in.podOf("webhook")
	if files, _ := os.ReadDir(filepath.Join(p.dir, "anchor")); len(files) != 1 {
		in.t.Errorf("the webhook gets more of the Secret than trust.json: %v", files)
	}
	in.stopWebhook = p.serve(p.Containers[0], in.webhookAddress, "--listen="+in.webhookAddress)
}

// publish submits a release whose image is locked, with the definitions of the given source.
func (in *installation) publish(name, version string, source ...string) {
	in.admin.Write("tools.json", tools)
	in.admin.Write("server.json", fmt.Sprintf(`{"name": %q, "version": %q, "packages": [{"registryType": "oci",
		"identifier": "images.example/acme/notes@%s", "transport": {"type": "stdio"}}]}`, name, version, imageDigest))
	if source == nil {
		source = []string{"--from", "tools.json"}
	}
	in.admin.Assay(append([]string{"capture", "--server", "server.json", "-o", "m.json"}, source...)...)
	lock := `{"code": {"ecosystem": "oci", "name": "acme/notes", "image": "` + imageDigest + `"},`
	in.admin.Write("m.json", strings.Replace(in.admin.Read("m.json"), "{", lock, 1))
	in.admin.Assay("publish", "m.json", "--key", "acme.key")
}

func (in *installation) release(name, version string, source ...string) {
	in.publish(name, version, source...)
	in.admin.Assay("review", "approve", name+"@"+version)
}

// notesContainer has more members in place of its usual image and command, if any are given.
func notesContainer(members ...string) string {
	if members == nil {
		members = []string{`"image": "` + serverImage + `"`, `"command": ["/server"]`,
			`"args": ["/app/tools.json", "--password", "${not-a-variable}-9"]`,
			`"env": [{"name": "ASSAY_OFFLINE", "value": "true"}, {"name": "ASSAY_STATUS_INTERVAL", "value": "200ms"}]`}
	}
	return `{"name": "notes", "stdin": true, ` + strings.Join(members, ", ") + ", " + security + "}"
}

func podJSON(annotations string, containers ...string) string {
	const pod = `{"metadata": {"generateName": "assistant-", "annotations": {%s}}, "spec": {"containers": [%s]}}`
	return fmt.Sprintf(pod, annotations, strings.Join(containers, ","))
}

func podsOf(namespace string) string { return "/api/v1/namespaces/" + namespace + "/pods" }

func (in *installation) tryPod(namespace, pod string) answer {
	return in.try(http.MethodPost, podsOf(namespace)+"?dryRun=All", pod)
}

func (in *installation) createPod(namespace, pod string) *localPod {
	in.t.Helper()
	created := call[struct{ Spec podSpec }](in.cluster, http.MethodPost, podsOf(namespace), pod)
	return in.schedule(namespace, created.Spec)
}

func (in *installation) refused(a answer, cause string) {
	in.t.Helper()
	var status struct{ Message string }
	if _ = json.Unmarshal(a.body, &status); a.status < 400 || !strings.Contains(status.Message, cause) {
		in.t.Errorf("want a refusal with %q, got %d %.600s", cause, a.status, a.body)
	}
}

func (in *installation) connect(transport mcp.Transport) *mcp.ClientSession {
	in.t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	session, err := client.Connect(in.t.Context(), transport, nil)
	check(in.t, err)
	in.t.Cleanup(func() { _ = session.Close() })
	return session
}

func (in *installation) runOnStdio(p *localPod) *mcp.ClientSession {
	in.t.Helper()
	initialize(in.t, p)
	cmd := p.command(p.Containers[0])
	cmd.Stderr = in.t.Output()
	return in.connect(&mcp.CommandTransport{Command: cmd})
}

func (in *installation) search(session *mcp.ClientSession) error {
	_, err := session.CallTool(in.t.Context(), &mcp.CallToolParams{Name: "search", Arguments: struct{}{}})
	return err
}

func (in *installation) testStdio() {
	t := in.t
	p := in.createPod("strict", podJSON(notes, notesContainer()))
	if command := p.Containers[0].Command; !slices.Equal(command[1:3], []string{"guard", "com.acme/notes@1.0.0"}) {
		t.Fatalf("the command is %q", command)
	}
	check(t, in.search(in.runOnStdio(p)))
	// A kubelet starts no container as root that says runAsNonRoot.
	asRoot := strings.NewReplacer(`"spec": {`, `"spec": {"securityContext": {"runAsUser": 0}, `, ", "+security, "")
	in.addNamespace("root", "required")
	call[struct{}](in.cluster, http.MethodPatch, "/api/v1/namespaces/root",
		`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "baseline"}}}`)
	rig.Eventually(t, "Assay's container has its own user in a pod of root", func() bool {
		pod := in.tryPod("root", asRoot.Replace(podJSON(notes, notesContainer())))
		return pod.status == http.StatusCreated && bytes.Contains(pod.body, []byte("65532"))
	})
	rig.Eventually(t, "the pod is in the fleet", func() bool {
		return strings.Contains(in.admin.Assay("fleet", "list", "--json").Stdout, `"workload": "strict/assistant"`)
	})

	// All runs of a CronJob are one workload.
	const job = `"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "report-29979000", "uid": "1",
		"controller": true}], "annotations"`
	scheduled := in.tryPod("strict", strings.Replace(podJSON(notes, notesContainer()), `"annotations"`, job, 1))
	if !bytes.Contains(scheduled.body, []byte(`"strict/report"`)) {
		t.Errorf("the pod of a CronJob is %s", scheduled.body)
	}

	// A pod that is made from a mutated one, as a restore does, is admitted with no further change.
	type object struct{ Spec json.RawMessage }
	once := call[object](in.cluster, http.MethodPost, podsOf("strict"), podJSON(notes, notesContainer())).Spec
	again := fmt.Sprintf(`{"metadata": {"generateName": "assistant-", "annotations": {%s}}, "spec": %s}`, notes, once)
	if twice := call[object](in.cluster, http.MethodPost, podsOf("strict"), again).Spec; !bytes.Equal(once, twice) {
		t.Errorf("a second admission changed the pod:\n%s\n%s", once, twice)
	}
	// A forged guard is replaced.
	forged := strings.NewReplacer(assayImage, "images.example/forged:1", "--in-pod", "--observe").Replace(again)
	if got := call[object](in.cluster, http.MethodPost, podsOf("strict"), forged).Spec; !bytes.Equal(once, got) {
		t.Errorf("a forged guard was admitted:\n%s", got)
	}
}

// serveHTTP starts an MCP server with the tool "search", and returns its URL.
func (in *installation) serveHTTP() string {
	server := mcp.NewServer(&mcp.Implementation{Name: "web", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "search", Description: "Search the pages."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, struct{}, error) {
			return nil, struct{}{}, nil
		})
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	in.t.Cleanup(web.Close)
	return web.URL
}

func (in *installation) testGateway() {
	t, url := in.t, in.serveHTTP()
	in.admin.Write("remote.json", fmt.Sprintf(`{"remotes": [{"type": "streamable-http", "url": %q}]}`, url))
	in.admin.Release("com.acme/remote", "1.0.0", "--server", "remote.json", "--url", url)
	start := func(p *localPod) (endpoint string) {
		address := rig.FreeAddress(t)
		initialize(t, p)
		p.serve(p.Containers[0], address, "--listen="+address)
		return "http://" + address
	}
	search := func(gateway, group string) error {
		token := &oauth2.Token{AccessToken: in.issuer.Token("ada", fmt.Sprintf(`,"groups":[%q]`, group))}
		client := oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(token))
		session := in.connect(&mcp.StreamableClientTransport{Endpoint: gateway + "/mcp", HTTPClient: client})
		_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "remote__search", Arguments: struct{}{}})
		return err
	}
	pod := in.podOf("gateway")
	gateway := start(pod)
	in.probe(pod.Containers[0], gateway)
	if metadata := in.get(gateway + "/.well-known/oauth-protected-resource"); !strings.Contains(metadata, "mcp:use") ||
		!strings.Contains(metadata, "https://gateway.example/mcp") {
		t.Errorf("the metadata lacks the scopes or the public URL: %s", metadata)
	}
	check(t, search(gateway, "staff"))
	if err := search(gateway, "guests"); !strings.Contains(fmt.Sprint(err), "only certain groups") {
		t.Errorf("outside the group, a call gets %v", err)
	}
	rig.Eventually(t, "the gateway is in the fleet", func() bool {
		return strings.Contains(in.admin.Assay("fleet", "list").Stdout, "assay/assay-gateway")
	})

	// On any other managed machine, a user's own issuer must not put them into a group.
	laptop := in.podOf("gateway")
	for i, arg := range laptop.InitContainers[0].Args {
		laptop.InitContainers[0].Args[i] = strings.Replace(arg, `"gateway":true`, `"gateway":false`, 1)
	}
	if err := search(start(laptop), "staff"); !strings.Contains(fmt.Sprint(err), "nobody is signed in") {
		t.Errorf("on a machine that is no gateway, a call gets %v", err)
	}
}

// probe makes the requests of a container's HTTP probes.
func (in *installation) probe(c container, base string) {
	for _, p := range []probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		in.get(base + p.HTTPGet.Path)
	}
}

func (in *installation) get(url string) string {
	in.t.Helper()
	resp, err := http.Get(url)
	check(in.t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil || resp.StatusCode != http.StatusOK {
		in.t.Errorf("%s answers %d, %v: %s", url, resp.StatusCode, err, body)
	}
	return string(body)
}

func (in *installation) testSidecar() {
	url := in.serveHTTP()
	in.release("com.acme/pages", "1.0.0", "--url", url)

	address := rig.FreeAddress(in.t)
	p := in.createPod("strict", podJSON(fmt.Sprintf(`"server.assay-mcp.github.io/notes": "com.acme/pages@1.0.0",
		"url.assay-mcp.github.io/notes": %q, "listen.assay-mcp.github.io/notes": %q`, url, address),
		notesContainer(`"image": "`+serverImage+`"`, `"env": [{"name": "ASSAY_TOKEN"}]`)))
	if len(p.Containers[0].Env) > 0 {
		in.t.Errorf("the server gets the registry's token: %+v", p.Containers[0].Env)
	}
	if len(p.InitContainers) != 2 || p.InitContainers[1].RestartPolicy != "Always" || p.Containers[0].Command != nil {
		in.t.Fatalf("the pod has no sidecar: %+v", p.podSpec)
	}
	initialize(in.t, p)
	startup := container{Image: assayImage, Command: p.InitContainers[1].StartupProbe.Exec.Command}
	if p.command(startup).Run() == nil {
		in.t.Error("the probe passes before the guard listens")
	}
	p.serve(p.InitContainers[1], address)
	check(in.t, p.command(startup).Run())
	check(in.t, in.search(in.connect(&mcp.StreamableClientTransport{Endpoint: "http://" + address + "/mcp"})))
}

func (in *installation) testRefusals() {
	in.publish("com.acme/waiting", "1.0.0")
	in.admin.Release("com.acme/unlocked", "1.0.0", "--from", "tools.json")
	named := func(name string) string { return strings.Replace(notes, "com.acme/notes", name, 1) }
	image, command := `"image": "`+serverImage+`"`, `"command": ["/server"]`
	helper := `{"name": "helper", "image": "helper", ` + security + `%s}`
	withVolume := func(pod string) string {
		return strings.Replace(pod, `"spec": {`, `"spec": {"volumes": [{"name": "mine", "emptyDir": {}}], `, 1)
	}
	for cause, pod := range map[string]string{
		"unapproved":       podJSON(named("com.acme/waiting"), notesContainer()),
		"only locked code": podJSON(named("com.acme/unlocked"), notesContainer()),
		"locks no image": podJSON(named("com.acme/unlocked")+`, "url.assay-mcp.github.io/notes": "http://127.0.0.1:1/"`,
			notesContainer()),
		imageDigest:      podJSON(notes, notesContainer(`"image": "mirror.example/acme/notes:1.0.0"`, command)),
		"code-changed":   podJSON(notes, notesContainer(strings.ReplaceAll(image, "111", "222"), command)),
		`no "command"`:   podJSON(notes, notesContainer(image)),
		"not understood": podJSON(strings.Replace(notes, "/notes", "/nots", 1), notesContainer()),
		"loopback URL":   podJSON(notes+`, "url.assay-mcp.github.io/notes": "http://a.example/"`, notesContainer()),
		"would hide": withVolume(podJSON(notes, notesContainer(image, command,
			`"volumeMounts": [{"name": "mine", "mountPath": "/etc/assay/client-trust.json"}]`))),
		"only a guard may mount": podJSON(notes, notesContainer(),
			fmt.Sprintf(helper, `, "volumeMounts": [{"name": "assay-bin", "mountPath": "/b"}]`)),
	} {
		in.refused(in.tryPod("agents", pod), cause)
	}

	mixed := podJSON(notes, notesContainer(), fmt.Sprintf(helper, ""))
	in.createPod("agents", mixed)
	in.refused(in.tryPod("strict", mixed), `container "helper": this namespace requires the annotation`)
	in.createPod("strict", podJSON(notes+`, "server.assay-mcp.github.io/helper": "none"`,
		notesContainer(), fmt.Sprintf(helper, "")))
	disguised := strings.Replace(fmt.Sprintf(helper, ""), `"name": "helper"`, `"name": "assay-prepare"`, 1)
	in.refused(in.tryPod("strict", podJSON("", disguised)), "requires the annotation")
	if p := in.createPod("other", podJSON(notes, notesContainer())); p.InitContainers != nil {
		in.t.Error("a pod was changed in a namespace that has not opted in")
	}
}

func (in *installation) testUpdates() {
	pod := podJSON(notes, notesContainer())
	in.createPod("strict", strings.Replace(pod, `"generateName": "assistant-"`, `"name": "kept"`, 1))
	path := podsOf("strict") + "/kept"
	in.refused(in.try(http.MethodPatch, path, `{"spec": {"containers": [{"name": "notes", "image": "other"}]}}`),
		"image of the guarded container")
	const undeclare = `{"metadata": {"annotations": {"server.assay-mcp.github.io/notes": "none"}}}`
	in.refused(in.try(http.MethodPatch, path, undeclare), "annotations for Assay cannot be changed")
	const debug = `{"spec": {"ephemeralContainers": [{"name": "debug", "image": "shell", ` + security + `}]}}`
	in.refused(in.try(http.MethodPatch, path+"/ephemeralcontainers", debug), "requires the annotation")
	call[struct{}](in.cluster, http.MethodPatch, path, `{"metadata": {"annotations": {"note": "harmless"}}}`)
}

func (in *installation) testWithdrawal() {
	pod := podJSON(strings.Replace(notes, "com.acme/notes", "com.acme/notes@1.0.0", 1), notesContainer())
	session := in.runOnStdio(in.createPod("agents", pod))
	check(in.t, in.search(session))
	in.admin.Assay("revoke", "com.acme/notes@1.0.0", "--reason", "test data")
	rig.Eventually(in.t, "the guard refuses", func() bool {
		return strings.Contains(fmt.Sprint(in.search(session)), "revoked")
	})
	in.refused(in.tryPod("agents", pod), "revoked")
}

func (in *installation) testWebhookDown() {
	in.createPod("agents", `{"metadata": {"name": "running"}, "spec": {"containers": [`+notesContainer()+`]}}`)
	in.stopWebhook()
	rig.Eventually(in.t, "the webhook has ended", func() bool { return !listens(in.webhookAddress) })
	pod := podJSON("", notesContainer())
	in.refused(in.tryPod("agents", pod), "failed calling webhook")
	call[struct{}](in.cluster, http.MethodPatch, podsOf("agents")+"/running", `{"metadata": {"labels": {"a": "b"}}}`)

	call[struct{}](in.cluster, http.MethodPatch, "/api/v1/namespaces/kube-system",
		`{"metadata": {"labels": {"assay-mcp.github.io/guard": "required"}}}`)
	call[struct{}](in.cluster, http.MethodPost, "/api/v1/namespaces/kube-system/serviceaccounts",
		`{"metadata": {"name": "default"}}`)
	for _, namespace := range []string{"kube-system", ownNamespace, "other"} {
		in.createPod(namespace, pod)
	}
}

func (in *installation) testUpgrade() {
	t := in.t
	keys, certificate := in.secret(ownNamespace, "assay-keys"), in.secret(ownNamespace, "assay-webhook")
	_, err := in.helm(append([]string{"upgrade", "assay", chart(), "--set", "webhook.mode=warn"}, in.values...)...)
	check(t, err)
	if !bytes.Equal(certificate["tls.crt"], in.secret(ownNamespace, "assay-webhook")["tls.crt"]) {
		t.Error("the upgrade replaced the webhook's certificate")
	}
	in.startWebhook()
	pod := podJSON(strings.Replace(notes, "com.acme/notes", "com.acme/missing", 1), notesContainer())
	var admitted answer
	rig.Eventually(t, "the webhook only warns", func() bool {
		admitted = in.tryPod("agents", pod)
		return admitted.status == http.StatusCreated && len(admitted.warnings) > 0
	})
	if !strings.Contains(admitted.warnings[0], "unapproved") || bytes.Contains(admitted.body, []byte("assay-prepare")) {
		t.Errorf("got the warnings %q, and the pod %s", admitted.warnings, admitted.body)
	}

	_, err = in.helm("uninstall", "assay")
	check(t, err)
	_, err = in.helm(append([]string{"install", "assay", chart()}, in.values...)...)
	check(t, err)
	initialize(t, in.podOf("registry"))
	for name, data := range in.secret(ownNamespace, "assay-keys") {
		if !bytes.Equal(data, keys[name]) {
			t.Errorf("%s has changed in an upgrade, an uninstall and an install", name)
		}
	}

	rendered, err := in.helm(
		append([]string{"template", "assay", chart(), "--set", "webhook.issuer.name=ca"}, in.values...)...)
	if err != nil || !strings.Contains(rendered, "inject-ca-from") || strings.Contains(rendered, "kind: Secret") {
		t.Errorf("with an issuer, the certificate does not come from cert-manager: %v\n%s", err, rendered)
	}
}
