package egress

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"slices"
	"time"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/internal/files"
)

const (
	// validity outlasts any server's process, and stays under the longest time that clients accept.
	validity       = 390 * 24 * time.Hour
	maxBundleBytes = 8 << 20
)

// An authority signs the certificates that one server sees. Its key exists only in this process's memory.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

func newAuthority() (*authority, error) {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Assay sandbox"}, KeyUsage: x509.KeyUsageCertSign,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	certificate, key, err := sign(template, nil)
	return &authority{certificate, key}, err
}

// sign makes a certificate with a new key. Without an authority it signs itself.
func sign(template *x509.Certificate, by *authority) (*x509.Certificate, *ecdsa.PrivateKey, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	if by == nil {
		by = &authority{template, key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-24*time.Hour), time.Now().Add(validity)
	der, err := x509.CreateCertificate(rand.Reader, template, by.certificate, key.Public(), by.key)
	if err != nil {
		return nil, nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return certificate, key, err
}

func (a *authority) pem() []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: a.certificate.Raw})
}

func (a *authority) issue(h manifest.Host) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Assay sandbox"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if address := net.ParseIP(h.Name); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{h.Name}
	}
	if h.IsLoopback() {
		template.DNSNames = []string{"localhost"}
	}
	certificate, key, err := sign(template, a)
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{certificate.Raw}, PrivateKey: key, Leaf: certificate}, nil
}

// BundleVariables name files with the authorities that a program trusts. The first is Node's, which adds to its own.
func BundleVariables() []string {
	return []string{"NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}
}

// SystemBundles are the places where systems keep their authorities.
func SystemBundles() []string {
	return []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}
}

// Certificates returns the certificates in those of the files that can be read, each once. It leaves out anything
// else, such as a key that is kept in the same file.
func Certificates(paths ...string) []byte {
	var all bytes.Buffer
	seen := map[string]bool{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
		data, _ := files.Read(path, maxBundleBytes)
		for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
			if block.Type == "CERTIFICATE" && !seen[string(block.Bytes)] {
				seen[string(block.Bytes)] = true
				all.Write(pem.EncodeToMemory(block))
			}
		}
	}
	return all.Bytes()
}

// UserBundles returns the files that [BundleVariables] name.
func UserBundles(getenv func(string) string) (paths []string) {
	for _, name := range BundleVariables() {
		paths = append(paths, getenv(name))
	}
	return paths
}

// trustedRoots has every authority that the server would have trusted outside the sandbox, such as a company's.
func trustedRoots(getenv func(string) string) *x509.CertPool {
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM(Certificates(UserBundles(getenv)...))
	return pool
}
