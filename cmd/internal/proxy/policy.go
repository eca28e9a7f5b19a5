package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/verify"
	"github.com/assay-mcp/assay/verify/policy"
)

func policyCommand(a *cli.App) *cobra.Command {
	var report struct {
		OK       bool            `json:"ok"`
		Policy   manifest.Digest `json:"policy"`
		Calls    []policy.Trial  `json:"calls"`
		Warnings []string        `json:"warnings,omitempty"`
	}
	cmd := cli.Command("test POLICY [CALLS]", cli.Args(1, 2), `Check a policy, and try it on sample calls

POLICY is a file of rules, and the first rule that matches a call decides it.
A condition is written in CEL. It can use server, tool, prompt, uri, args,
strings, secrets, copied, principal and groups, and the functions host(),
domain() and isPrivate(). The list "results" says what to do with results.

  default: allow
  rules:
    - name: no-outsiders
      tools: [send_email]
      when: strings.exists(s, s.contains("@outside.example"))
      action: deny        # allow, deny or confirm

CALLS is a YAML or JSON list, or "-" for standard input. No server is started.

  - tool: send_email
    args: {to: eve@outside.example}
    expect: deny

A call may have a "result", which later calls can then copy from.`)
	var org bool
	cmd.Flags().BoolVar(&org, "org", false, `read POLICY as an organisation's policy, as "assay org apply" does`)
	a.LockFlags(cmd.Flags())
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		p, digest, err := loadRules(args[0], org)
		if err != nil {
			return err
		}
		report.Warnings = unmatchedNames(a, p)
		if p.ReadsCopied() && !p.HasUntrusted() {
			const text = `a condition reads copied, but no entry under results has "untrusted: true"`
			report.Warnings = append(report.Warnings, text)
		}
		for _, warning := range report.Warnings {
			cli.Warn(args[0] + ": " + warning)
		}
		if len(args) > 1 {
			if report.Calls, err = cli.ParseFile(args[1], cli.MaxSmallFile, p.Try); err != nil {
				return err
			}
		}
		report.Policy = digest
		report.OK = !slices.ContainsFunc(report.Calls, func(c policy.Trial) bool { return !c.OK })
		return cli.FailIf(!report.OK, cli.Print(a.Out, report, func() {
			showTrials(a.Out, report.Calls)
			a.Out.Line("%s (%s) compiles; %s tried", args[0], report.Policy, cli.Plural(len(report.Calls), "call"))
		}))
	}
	return cli.Group("policy", "Work with the rules that a guard or a gateway applies to calls", cmd)
}

// loadRules returns the rules in a user's policy file or in an organisation's, and the file's digest.
func loadRules(path string, org bool) (rules policy.Set, digest manifest.Digest, err error) {
	if !org {
		p, err := policy.Load(path)
		if err != nil {
			return nil, digest, err
		}
		return policy.Set{p}, p.Digest(), nil
	}
	whole, err := cli.ParseFile(path, cli.MaxSmallFile, func(data []byte) (whole *verify.OrgPolicy, err error) {
		whole, rules, err = policy.ParseOrg(data)
		return whole, err
	})
	if err != nil {
		return nil, digest, err
	}
	return rules, whole.Digest, nil
}

// unmatchedNames compares the names in the rules with the pins that a guard would find from here, if there are any.
func unmatchedNames(a *cli.App, rules policy.Set) []string {
	pins, err := a.ReachablePins()
	if err != nil {
		return []string{"the names in the rules were not checked: " + err.Error()}
	}
	var known []policy.Call
	for _, pin := range pins {
		known = append(known, policy.Call{Server: pin.Name})
		for _, d := range pin.Definitions {
			known = append(known, policy.Call{Server: pin.Name, Kind: d.Kind, Name: d.Name})
		}
	}
	if known == nil {
		if len(rules.UnmatchedNames(nil)) > 0 {
			cli.Notice("nothing is pinned here, so the names of servers and tools were not checked")
		}
		return nil
	}
	return rules.UnmatchedNames(known)
}

func showTrials(out *cli.Output, calls []policy.Trial) {
	var rows [][]string
	for _, c := range calls {
		verdict, remark := "", ""
		if !c.OK {
			verdict, remark = "FAIL", "expected "+string(c.Expected)+"  "
		} else if c.Expected != "" {
			verdict = "ok"
		}
		if c.Detail != "" {
			remark += "the rule failed: " + c.Detail + "  "
		}
		remark += describeResults(c)
		rows = append(rows, []string{verdict, "line " + strconv.Itoa(c.Line), c.Name, string(c.Action), c.Rule, remark})
	}
	out.Table(rows...)
}

// describeResults says what a call has copied from earlier results, and what happened to its own.
func describeResults(c policy.Trial) string {
	var parts []string
	for _, d := range c.Copied {
		place := "a field"
		if d.InText {
			place = "the text"
		}
		parts = append(parts, fmt.Sprintf("%s is copied from %s of %s", d.Value, place, cmp.Or(d.Tool, "a resource")))
	}
	if r := c.Result; r != nil && r.Withheld {
		parts = append(parts, "the result is withheld: "+strings.Join(r.Secrets, ", "))
	} else if r != nil && r.Secrets != nil {
		parts = append(parts, "hidden in the result: "+strings.Join(r.Secrets, ", "))
	}
	return strings.Join(parts, "; ")
}
