package publisher

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/cmd/internal/signer"
	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

func keygenCommand(a *cli.App) *cobra.Command {
	type generated struct {
		PrivateKey  string          `json:"privateKey"`
		PublicKey   string          `json:"publicKey"`
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	var prefix string
	var k signer.KeyFlags
	cmd := cli.Command("keygen --out PREFIX", cli.Args(0, 0), "Create a key pair for a publisher, in cosign's format")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if prefix == "" {
			return cli.UsageError(cmd, "--out PREFIX is required")
		}
		g := generated{PrivateKey: prefix + ".key", PublicKey: prefix + ".pub"}
		for _, path := range []string{g.PrivateKey, g.PublicKey} {
			if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
				return cmp.Or(err, fmt.Errorf("%s exists, and a key is never overwritten; choose another prefix", path))
			}
		}
		password, err := k.NewPassword(cmd.Context())
		if err != nil {
			return err
		}
		key, err := signing.GenerateKey()
		if err != nil {
			return err
		}
		encrypted, err := key.Encrypt([]byte(password))
		if err != nil {
			return err
		}
		if err := cli.WriteFile(g.PrivateKey, encrypted, 0o600); err != nil {
			return err
		}
		if err := cli.WriteFile(g.PublicKey, key.Identity().PEM(), 0o644); err != nil {
			return errors.Join(err, os.Remove(g.PrivateKey))
		}
		if password == "" {
			cli.Warn("the key has an empty password; to give a new key one, set ASSAY_KEY_PASSWORD")
		}
		g.Fingerprint = key.Identity().Fingerprint()
		return cli.PrintLine(a.Out, g, "wrote %s and %s: %s", g.PrivateKey, g.PublicKey, key.Identity())
	}
	cmd.Flags().StringVar(&prefix, "out", "", "write the keys to `PREFIX`.key and PREFIX.pub")
	k.DefinePassword(cmd.Flags())
	return cmd
}
