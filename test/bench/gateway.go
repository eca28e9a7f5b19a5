package main

import (
	"bufio"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	// maxIdleSessionKB is the target for one person's idle session.
	maxIdleSessionKB = 100
	// warmUpPeople come before the first reading, so that the gateway's fixed costs are not counted.
	warmUpPeople = 20
)

// gatewayRows measure the memory of idle sessions. Each person has their own token, has listed and called a tool of a
// remote server, and keeps the stream for notifications open. So the gateway holds a session and a stream on each side.
func gatewayRows(b *bench) error {
	ctx, hangUp := context.WithCancel(b.ctx)
	defer hangUp()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	outside := httptest.NewServer(issuerAndServer(key))
	b.cleanup(outside.Close)
	u, err := b.newUser()
	if err == nil {
		err = u.assay("pin", "notes", "--unsigned", "--yes", "--url", outside.URL+"/mcp")
	}
	if err != nil {
		return err
	}
	url, pid, err := u.startGateway("--oidc-issuer", outside.URL, "--oidc-audience", "gateway")
	if err != nil {
		return err
	}
	var before float64
	for i := range warmUpPeople + b.people {
		if i == warmUpPeople {
			before, err = memory(pid, "RssAnon")
		}
		token, tokenErr := signToken(key, outside.URL, i)
		p := person{ctx: ctx, url: url, token: token}
		if err := errors.Join(err, tokenErr, p.work("notes.echo0"), p.listen()); err != nil {
			return err
		}
	}
	time.Sleep(b.time)
	after, err := memory(pid, "RssAnon")
	if err != nil {
		return err
	}
	b.report(figure{
		Work: fmt.Sprintf("the gateway's own memory for each of %d idle sessions", b.people), Unit: "kB",
		Value: (after - before) * 1000 / float64(b.people), AtMost: maxIdleSessionKB,
	})
	return gatewayProcessRow(b)
}

// gatewayProcessRow measures how long a stdio server's process outlives its client's session.
func gatewayProcessRow(b *bench) error {
	echo, err := b.build("./test/bench/internal/echo")
	if err != nil {
		return err
	}
	u, err := b.newUser()
	if err == nil {
		err = u.assay("pin", "echo", "--unsigned", "--yes", "--", "sh", "-c", "echo $$ > pid; exec "+echo)
	}
	if err != nil {
		return err
	}
	p := person{ctx: b.ctx}
	if p.url, _, err = u.startGateway(); err != nil {
		return err
	}
	if err := p.work("echo.echo0"); err != nil {
		return err
	}
	pid, err := os.ReadFile(u.dir + "/pid")
	if err != nil {
		return err
	}
	began := time.Now()
	if err := p.send(http.MethodDelete, "", ""); err != nil {
		return err
	}
	for ; err == nil && b.ctx.Err() == nil; time.Sleep(time.Millisecond) {
		_, err = os.Stat("/proc/" + strings.TrimSpace(string(pid)))
	}
	took := float64(time.Since(began)) / float64(time.Millisecond)
	b.report(figure{Work: "from a client's closing to the end of its stdio server's process", Unit: "ms", Value: took})
	return b.ctx.Err()
}

// issuerAndServer serves an issuer's keys, and at /mcp a server of the legacy era with 20 tools.
func issuerAndServer(key *ecdsa.PrivateKey) http.Handler {
	type arguments struct {
		Text string `json:"text"`
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1"}, nil)
	for i := range 20 {
		tool := &mcp.Tool{Name: fmt.Sprint("echo", i), Description: "Returns the text that it is given."}
		mcp.AddTool(server, tool,
			func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, arguments, error) {
				return nil, a, nil
			})
	}
	routes := http.NewServeMux()
	routes.Handle("/mcp", mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	routes.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		public, _ := jose.JSONWebKey{Key: key.Public(), Use: "sig"}.MarshalJSON()
		fmt.Fprintf(w, `{"issuer":"http://%s","jwks_uri":"http://%[1]s/keys","keys":[%s]}`, r.Host, public)
	})
	return routes
}

func signToken(key *ecdsa.PrivateKey, issuer string, subject int) (string, error) {
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil)
	if err != nil {
		return "", err
	}
	const claims = `{"iss":%q,"aud":"gateway","sub":"%d","exp":%d}`
	signed, err := signer.Sign(fmt.Appendf(nil, claims, issuer, subject, time.Now().Add(time.Hour).Unix()))
	if err != nil {
		return "", err
	}
	return signed.CompactSerialize()
}

func (u *user) startGateway(flags ...string) (url string, pid int, err error) {
	cmd := u.command(append([]string{"gateway", "--listen", "127.0.0.1:0"}, flags...)...)
	stdout, err := cmd.StdoutPipe()
	if err := errors.Join(err, cmd.Start()); err != nil {
		return "", 0, err
	}
	u.bench.cleanup(func() {
		_ = cmd.Process.Signal(os.Interrupt)
		_ = cmd.Wait()
	})
	line, err := bufio.NewReader(stdout).ReadString('\n')
	return strings.TrimSpace(line[strings.LastIndex(line, " ")+1:]), cmd.Process.Pid, err
}

// A person is a gateway's client of the legacy era.
type person struct {
	ctx                 context.Context
	url, token, session string
}

// work opens a session, lists the tools and calls one.
func (p *person) work(tool string) error {
	const hello = `{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}`
	ask := func(method, params, want string) error {
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":%s}`, method, params)
		return p.send(http.MethodPost, body, want)
	}
	return errors.Join(ask("initialize", hello, "serverInfo"), ask("tools/list", "{}", tool),
		ask("tools/call", `{"name":"`+tool+`","arguments":{"text":"hello"}}`, "hello"))
}

func (p *person) request(method, body string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(p.ctx, method, p.url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{
		"Content-Type": {"application/json"}, "Authorization": {"Bearer " + p.token}, "Mcp-Session-Id": {p.session},
	}
	return http.DefaultClient.Do(req)
}

func (p *person) send(method, body, want string) error {
	resp, err := p.request(method, body)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if p.session == "" {
		p.session = resp.Header.Get("Mcp-Session-Id")
	}
	answer, err := io.ReadAll(resp.Body)
	if err == nil && (resp.StatusCode/100 != 2 || !strings.Contains(string(answer), want)) {
		err = fmt.Errorf("the gateway answers %s with %.300s", resp.Status, answer)
	}
	return err
}

// listen opens the stream for notifications, and leaves it open until the person's context ends.
func (p *person) listen() error {
	resp, err := p.request(http.MethodGet, "")
	if err != nil {
		return err
	}
	context.AfterFunc(p.ctx, func() { _ = resp.Body.Close() })
	if resp.StatusCode != http.StatusOK {
		return fmt.Errorf("the gateway answers a stream with %s", resp.Status)
	}
	return nil
}
