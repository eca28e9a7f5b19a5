package proxy

import (
	"errors"
	"os"
	"os/user"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify/policy"
)

// policyFlags are those of the commands that apply a policy.
type policyFlags struct {
	file    string
	observe bool
}

func (o *policyFlags) define(flags *pflag.FlagSet) {
	cli.DefineSettings(flags, func(f *pflag.FlagSet) {
		f.StringVar(&o.file, "policy", "", "`file` of rules that allow, deny or confirm each call")
	})
	// Not a setting: a stray variable must not switch a policy off.
	flags.BoolVar(&o.observe, "observe", false, "only log what the policy decides, and let the calls go out")
}

// load returns nil if no policy is named.
func (o *policyFlags) load() (*policy.Policy, error) {
	if o.file == "" && o.observe {
		return nil, errors.New("--observe needs a policy: give one with --policy")
	} else if o.file == "" {
		return nil, nil
	}
	p, err := policy.Load(o.file)
	if err == nil && o.observe {
		p = p.Observing()
	}
	return p, err
}

// localPrincipal is the user who runs this process.
func localPrincipal() policy.Principal {
	if me, err := user.Current(); err == nil {
		return policy.Principal{ID: me.Username}
	}
	return policy.Principal{ID: strconv.Itoa(os.Getuid())}
}

// policyTestReport is the JSON form of "assay policy test".
type policyTestReport struct {
	OK     bool            `json:"ok"`
	Policy manifest.Digest `json:"policy"`
	Calls  []policy.Trial  `json:"calls"`
}

func policyCommand(a *cli.App) *cobra.Command {
	return cli.Group("policy", "Work with the rules that a guard or a gateway applies to calls", &cobra.Command{
		Use:   "test POLICY [CALLS]",
		Short: "Check a policy, and try it on sample calls",
		Long: `POLICY has rules, of which the first that matches decides. A condition is CEL, and sees server,
tool, prompt, uri, args, strings, principal and groups, with host(), domain() and isPrivate().

  default: allow
  rules:
    - name: no-outsiders
      tools: [send_email]
      when: strings.exists(s, s.contains("@outside.example"))
      action: deny        # allow, deny or confirm

CALLS is a YAML or JSON list, or "-" for standard input. No server is started.

  - tool: send_email
    args: {to: eve@outside.example}
    expect: deny`,
		Args: cli.Args(1, 2),
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := policy.Load(args[0])
			if err != nil {
				return err
			}
			t := policyTestReport{OK: true, Policy: p.Digest()}
			if len(args) > 1 {
				if t.Calls, err = cli.ParseFile(args[1], cli.MaxSmallFile, p.Try); err != nil {
					return err
				}
			}
			for _, c := range t.Calls {
				t.OK = t.OK && c.OK
			}
			return cli.FailIf(!t.OK, cli.Print(a.Out, t, func() { showTrials(a.Out, args[0], t) }))
		},
	})
}

func showTrials(out *cli.Output, file string, t policyTestReport) {
	var rows [][]string
	for _, c := range t.Calls {
		verdict, remark := "", ""
		if !c.OK {
			verdict, remark = "FAIL", "expected "+string(c.Expected)+"  "
		} else if c.Expected != "" {
			verdict = "ok"
		}
		if c.Detail != "" {
			remark += "the rule failed: " + c.Detail
		}
		rows = append(rows, []string{verdict, "line " + strconv.Itoa(c.Line), c.Name, string(c.Action), c.Rule, remark})
	}
	out.Table(rows...)
	out.Line("%s (%s) compiles; %s tried", file, t.Policy, cli.Plural(len(t.Calls), "call"))
}
