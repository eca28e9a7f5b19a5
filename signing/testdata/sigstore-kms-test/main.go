// Command sigstore-kms-test is a KMS plugin whose reference is the path of a PKCS #8 key.
// A word in that file in place of a key makes it misbehave.
package main

import (
	"crypto/ecdsa"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"io"
	"os"
	"time"

	"github.com/sigstore/sigstore/pkg/signature/kms/cliplugin/common"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func main() {
	var args common.PluginArgs
	must(0, json.Unmarshal([]byte(os.Args[2]), &args))
	var answer common.PluginResp
	switch file := must(os.ReadFile(args.InitOptions.KeyResourceID)); string(file) {
	case "hang":
		time.Sleep(time.Hour)
	case "refuse":
		answer.ErrorMessage = "permission denied"
	case "empty":
	default:
		block, _ := pem.Decode(file)
		key := must(x509.ParsePKCS8PrivateKey(block.Bytes)).(*ecdsa.PrivateKey)
		if args.MethodName == common.PublicKeyMethodName {
			der := must(x509.MarshalPKIXPublicKey(key.Public()))
			encoded := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
			answer.PublicKey = &common.PublicKeyResp{PublicKeyPEM: encoded}
		} else {
			sum := sha256.Sum256(must(io.ReadAll(os.Stdin)))
			answer.SignMessage = &common.SignMessageResp{Signature: must(ecdsa.SignASN1(rand.Reader, key, sum[:]))}
		}
	}
	must(0, json.NewEncoder(os.Stdout).Encode(answer))
}
