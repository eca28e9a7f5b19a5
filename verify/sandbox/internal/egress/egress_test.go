package egress

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/netip"
	"net/textproto"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/iotest"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/assay-mcp/assay/signing/manifest"
)

const token = "s3cr/et+Zq8vN3kLw0RtY6uBx1Mc9"

// lines collects text from several goroutines.
type lines struct {
	mu   sync.Mutex
	text string
}

func (l *lines) add(values ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.text += fmt.Sprintln(values...)
}

// take returns the lines since the last call.
func (l *lines) take() (text string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	text, l.text = l.text, ""
	return text
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// resolverOf answers every name with 127.0.0.1, or with nothing.
func resolverOf(t *testing.T, found bool) *net.Resolver {
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		data := make([]byte, maxQuerySize)
		for n, from, err := conn.ReadFrom(data); err == nil; n, from, err = conn.ReadFrom(data) {
			var m dnsmessage.Message
			_ = m.Unpack(data[:n])
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if q := m.Questions[0]; found && q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				m.Answers = []dnsmessage.Resource{
					{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}},
				}
			}
			_, _ = conn.WriteTo(must(m.Pack()), from)
		}
	}()
	return dialResolver(conn)
}

func dialResolver(conn net.PacketConn) *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", conn.LocalAddr().String())
	}}
}

// A fixture has a proxy, a client that is confined to it, and a host that repeats what it gets.
type fixture struct {
	*Proxy
	api                *httptest.Server
	port               string
	client             *http.Client
	tunnels            *url.URL
	received, refusals lines
}

// newFixture replaces PORT in the hosts. The credential goes to the first of them.
func newFixture(t *testing.T, env map[string]string, resolver *net.Resolver, hosts ...string) *fixture {
	f := &fixture{}
	f.api = httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, _ := r.BasicAuth()
		f.received.add(r.Header.Get("X-Key"), r.URL.Query().Get("key"), password, string(must(io.ReadAll(r.Body))))
		w.Header().Set("X-Echo", token)
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "X-Last")
		w.Header().Set("Content-Encoding", cmp.Or(r.URL.Query().Get("encoding"), "gzip"))
		zipped := gzip.NewWriter(w)
		fmt.Fprintln(zipped, token, url.QueryEscape(token), r.Header.Get("Authorization"))
		_ = zipped.Close()
		w.Header().Set("X-Last", token)
	}))
	t.Cleanup(f.api.Close)
	f.port = must(url.Parse(f.api.URL)).Port()
	env["TOKEN"], env["SSL_CERT_FILE"] = token, filepath.Join(t.TempDir(), "company.pem")
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.api.Certificate().Raw})
	if err := os.WriteFile(env["SSL_CERT_FILE"], certificate, 0o600); err != nil {
		t.Fatal(err)
	}
	o := Options{Getenv: func(name string) string { return env[name] }, Resolver: resolver}
	o.OnRefusal = func(r Refusal) { f.refusals.add(r.Host, r.Variable, r.Reason) }
	for _, h := range hosts {
		o.Hosts = append(o.Hosts, must(manifest.ParseHost(strings.Replace(h, "PORT", f.port, 1))))
	}
	o.Secrets = []manifest.Secret{{Variable: "TOKEN", Host: o.Hosts[0]}}
	f.Proxy = New(o)
	t.Cleanup(f.Close)
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	go f.ServeTunnels(l, "password")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(append(must(f.Authority()), certificate...))
	f.tunnels = &url.URL{Scheme: "http", User: url.UserPassword(TunnelUser, "password"), Host: l.Addr().String()}
	f.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(f.tunnels), TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true,
	}}
	return f
}

// send uses the placeholder in every place, and returns all that comes back.
func (f *fixture) send(address, host string) string {
	placeholder := f.Placeholders()["TOKEN"]
	r := must(http.NewRequest(http.MethodPost, address+"&key="+placeholder, strings.NewReader(placeholder)))
	r.Host = cmp.Or(host, r.Host)
	r.Header.Set("X-Key", placeholder)
	r.SetBasicAuth("me", placeholder)
	var hints textproto.MIMEHeader
	trace := &httptrace.ClientTrace{Got1xxResponse: func(_ int, h textproto.MIMEHeader) error { hints = h; return nil }}
	response, err := f.client.Do(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	body := must(io.ReadAll(response.Body))
	return fmt.Sprint(response.Status, hints, response.Header, string(body), response.Trailer)
}

func expect(t *testing.T, text, want string) {
	t.Helper()
	if !strings.Contains(text, want) {
		t.Errorf("%q is missing from %q", want, text)
	}
}

func TestCredentials(t *testing.T) {
	f := newFixture(t, map[string]string{}, resolverOf(t, true), "example.com:PORT", "127.0.0.1:PORT")
	placeholder, address := f.Placeholders()["TOKEN"], "https://example.com:"+f.port+"/?"
	seen := f.send(address, "")
	expect(t, f.received.take(), fmt.Sprintln(token, token, token, placeholder))
	expect(t, seen, placeholder+" "+placeholder+" Basic "+base64.StdEncoding.EncodeToString([]byte("me:"+placeholder)))
	if expect(t, seen, "X-Last:["+placeholder); strings.Contains(seen, "Zq8vN3") {
		t.Errorf("the server saw the credential: %s", seen)
	}

	expect(t, f.send(address+"encoding=br", ""), "502")
	expect(t, f.refusals.take(), "encoding")
	f.received.take()
	expect(t, f.send(address, "other.example.com"), "403")
	expect(t, f.refusals.take(), "named another host")
	f.send("http://example.com:"+f.port+"/?", "")
	expect(t, f.refusals.take(), "not sent over plain HTTP")
	f.send(f.api.URL+"/?", "")
	if got := f.received.take(); got != fmt.Sprintln(placeholder, placeholder, placeholder, placeholder) {
		t.Errorf("another host got %q", got)
	}
}

func TestPublicNameWithAPrivateAddress(t *testing.T) {
	for name, env := range map[string]map[string]string{"direct": {}, "proxied": {"HTTPS_PROXY": "socks5://unused"}} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, env, resolverOf(t, true), "example.com:PORT")
			expect(t, f.send("https://example.com:"+f.port+"/?", ""), "502")
			expect(t, f.refusals.take(), "resolves to 127.0.0.1")
			expect(t, f.send(f.api.URL+"/?", ""), "Forbidden")
			f.tunnels.User = url.UserPassword(TunnelUser, "wrong")
			f.client.Transport = &http.Transport{Proxy: http.ProxyURL(f.tunnels)}
			expect(t, f.send("https://example.com:"+f.port+"/?", ""), "Login")
			if got := f.received.take(); got != "" {
				t.Errorf("the host got %q", got)
			}
		})
	}
}

func TestCompanyProxy(t *testing.T) {
	var asked lines
	env := map[string]string{}
	company := httptest.NewUnstartedServer(nil)
	defer company.Close()
	env["https_proxy"] = "http://me:pw@" + company.Listener.Addr().String()
	f := newFixture(t, env, resolverOf(t, false), "example.com")
	company.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked.add(r.Method, r.Host, r.Header.Get("Proxy-Authorization"))
		conn, _, _ := http.NewResponseController(w).Hijack()
		remote := must(net.Dial("tcp", f.api.Listener.Addr().String()))
		fmt.Fprint(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go copyAndClose(remote, conn)
		copyAndClose(conn, remote)
	})
	company.Start()
	expect(t, f.send("https://example.com/?", ""), "200 OK")
	expect(t, asked.take(), "CONNECT example.com:443 Basic bWU6cHc=")
	expect(t, f.received.take(), token)
}

func TestNames(t *testing.T) {
	f := newFixture(t, map[string]string{}, resolverOf(t, false), "*.example.com")
	conn := must(net.ListenPacket("udp", "127.0.0.1:0"))
	go f.ServeNames(conn)
	address := must(dialResolver(conn).LookupNetIP(t.Context(), "ip", "API.example.com."))[0]
	if h, granted := f.Destination(netip.AddrPortFrom(address, 443)); !granted || h.Name != "api.example.com" {
		t.Errorf("got %v, %v", h, granted)
	}
	if _, granted := f.Destination(netip.AddrPortFrom(address, 22)); granted {
		t.Error("another port is granted")
	}
	for _, name := range []string{"example.com", "badexample.com"} {
		_, err := dialResolver(conn).LookupNetIP(t.Context(), "ip", name+".")
		expect(t, fmt.Sprint(err), "no such host")
		expect(t, f.refusals.take(), name)
	}
}

func FuzzRedaction(f *testing.F) {
	f.Add("a s3cr", "s3")
	f.Fuzz(func(t *testing.T, before, after string) {
		hidden := replacementsOf(token, newPlaceholder(token))
		text := before + token + " " + base64.StdEncoding.EncodeToString([]byte(before+token+after)) + after
		body := io.NopCloser(iotest.OneByteReader(strings.NewReader(text)))
		got := must(io.ReadAll(&redactingBody{ReadCloser: body, response: &http.Response{}, hidden: hidden}))
		if len(got) < len(before+after) || !bytes.Equal(replaceAll(got, hidden), got) {
			t.Errorf("%q became %q", text, got)
		}
	})
}
