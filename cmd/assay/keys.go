package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/assay-mcp/assay/signing"
	"github.com/assay-mcp/assay/signing/manifest"
)

func (a *app) passwordFlag(flags *pflag.FlagSet) {
	settings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&a.keyPassword, "key-password", "", "the key's `password`; prefer ASSAY_KEY_PASSWORD, which other users cannot see")
	})
}

func (a *app) signingFlags(flags *pflag.FlagSet) {
	a.passwordFlag(flags)
	settings(flags, func(f *pflag.FlagSet) { f.StringVar(&a.keyFile, "key", "", "private key `file` to sign with") })
}

// shouldAskPassword is false also where the variable is set and empty, which asks for no password.
func (a *app) shouldAskPassword() bool {
	_, set := os.LookupEnv("ASSAY_KEY_PASSWORD")
	return a.keyPassword == "" && !set && interactive()
}

func askPassword(ctx context.Context, prompt string) (string, error) {
	return ask(ctx, prompt, func() (string, error) {
		defer fmt.Fprintln(os.Stderr)
		password, err := term.ReadPassword(int(os.Stdin.Fd()))
		return string(password), err
	})
}

func (a *app) signingKey(ctx context.Context) (*signing.Key, error) {
	return parseFile(a.keyFile, maxSmallFile, func(data []byte) (*signing.Key, error) {
		key, err := signing.ParseKey(data, []byte(a.keyPassword))
		if !errors.Is(err, signing.ErrWrongPassword) || !a.shouldAskPassword() {
			return key, err
		}
		password, err := askPassword(ctx, "Password for "+a.keyFile+":")
		if err != nil {
			return nil, err
		}
		return signing.ParseKey(data, []byte(password))
	})
}

func (a *app) newPassword(ctx context.Context) (string, error) {
	if !a.shouldAskPassword() {
		return a.keyPassword, nil
	}
	password, err := askPassword(ctx, "Password for the new key:")
	if err != nil {
		return "", err
	}
	again, err := askPassword(ctx, "Once more:")
	if err == nil && again != password {
		err = errors.New("the passwords differ, so no key was written")
	}
	return password, err
}

func (a *app) keygen() *cobra.Command {
	type generated struct {
		PrivateKey  string          `json:"privateKey"`
		PublicKey   string          `json:"publicKey"`
		Fingerprint manifest.Digest `json:"fingerprint"`
	}
	var prefix string
	cmd := &cobra.Command{
		Use:   "keygen --out PREFIX",
		Short: "Make a publisher's key pair, in cosign's format",
		Args:  count(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if prefix == "" {
				return usage(cmd, "--out PREFIX is required")
			}
			g := generated{PrivateKey: prefix + ".key", PublicKey: prefix + ".pub"}
			for _, path := range []string{g.PrivateKey, g.PublicKey} {
				if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
					return cmp.Or(err, fmt.Errorf("%s exists, and a key is never overwritten; choose another prefix", path))
				}
			}
			password, err := a.newPassword(cmd.Context())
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
			if err := atomicwriter.WriteFile(g.PrivateKey, encrypted, 0o600); err != nil {
				return fmt.Errorf("cannot write %s: %w", g.PrivateKey, err)
			}
			if err := atomicwriter.WriteFile(g.PublicKey, key.Identity().PEM(), 0o644); err != nil {
				return errors.Join(fmt.Errorf("cannot write %s: %w", g.PublicKey, err), os.Remove(g.PrivateKey))
			}
			if password == "" {
				warn("the key has an empty password; ASSAY_KEY_PASSWORD gives a new key one")
			}
			g.Fingerprint = key.Identity().Fingerprint()
			return result(a.out, g, func() { a.out.line("wrote %s and %s: %s", g.PrivateKey, g.PublicKey, key.Identity()) })
		},
	}
	cmd.Flags().StringVar(&prefix, "out", "", "write `PREFIX`.key and PREFIX.pub")
	a.passwordFlag(cmd.Flags())
	return cmd
}
