package lookalike

import (
	"fmt"
	"testing"
)

func indexOf(names ...string) *Index {
	var x Index
	for _, name := range names {
		x.Add(name)
	}
	return &x
}

// verdict sums up the first match.
func verdict(matches []Match) string {
	if len(matches) == 0 {
		return "none"
	}
	return fmt.Sprintf("%s %s", matches[0].Level, matches[0].Technique)
}

type pair struct{ name, known, want string }

func TestProducts(t *testing.T) {
	for _, c := range []pair{
		{"notoin", "notion", "lookalike edit"},
		{"notoin-mcp", "mcp-server-notion", "lookalike edit"},
		{"github-mcp-sever", "github-mcp-server", "lookalike edit"},
		{"git-mpc", "git-mcp", "lookalike edit"},
		{"jria", "jira", "lookalike edit"},
		{"kubrnets", "kubernetes", "lookalike edit"},
		{"notoin-official", "notion", "lookalike edit"},
		{"gif-mcp-server", "git-mcp-server", "none"},
		{"mail", "main", "none"},
		{"gmail", "email", "none"},
		{"azure-devops-ui", "azure-devops-db", "none"},
		{"rnemory", "memory", "lookalike confusable"},
		{"s1ack-mcp", "slack", "lookalike confusable"},
		{"GitIab", "gitlab", "lookalike confusable"},
		{"\u0430\u0440\u0440l\u0435", "apple", "lookalike confusable"},
		{"\u039dotion", "notion", "lookalike confusable"},
		{"\uff47it", "git", "lookalike confusable"},
		{"g\u200bi\u0301t", "git", "lookalike confusable"},
		{"brave_search", "brave-search", "lookalike delimiter"},
		{"githubmcp", "github-mcp", "lookalike delimiter"},
		{"babel-core", "@babel/core", "lookalike delimiter"},
		{"search-brave-mcp", "brave-search", "lookalike reorder"},
		{"notes-official", "notes", "lookalike affix"},
		{"officialnotes-mcp", "notes", "lookalike affix"},
		{"notes-v2", "notes", "lookalike affix"},
		{"notes", "notes-pro", "notice affix"},
		{"notes", "notes", "notice same-product"},
		{"Notes", "notes", "notice same-product"},
		{"mcp-server-notes", "notes-mcp", "notice same-product"},
		{"mcp", "mcp", "none"},
		{"mcp_server", "mcp-server", "none"},
		{"py-template", "template", "none"},
		{"vendor-mcp", "mcp", "notice brand"},
		{"vend0r-mcp", "mcp", "lookalike confusable"},
	} {
		if got := verdict(indexOf("com.vendor/" + c.known).Check("org.newcomer/" + c.name)); got != c.want {
			t.Errorf("%+q beside %q: got %s, want %s", c.name, c.known, got, c.want)
		}
	}
}

func TestNamespaces(t *testing.T) {
	for _, c := range []pair{
		{"com.str1pe", "com.stripe", "lookalike confusable"},
		{"com.\u212araken", "com.kraken", "lookalike confusable"},
		{"com.stirpe", "com.stripe", "lookalike edit"},
		{"io.github.modelcontextprotoco1", "io.github.modelcontextprotocol", "lookalike confusable"},
		{"io.github.stripe", "com.stripe", "lookalike other-root"},
		{"com.evil.stripe", "com.stripe", "lookalike other-root"},
		{"com.evil.stripe.mcp", "com.stripe", "lookalike other-root"},
		{"uk.co.stripe", "com.stripe.mcp", "lookalike other-root"},
		{"io.githuh.alice", "io.github.alice", "lookalike other-root"},
		{"io.github-alice", "io.github.alice", "lookalike delimiter"},
		{"com.stripe-official", "com.stripe", "lookalike affix"},
		{"io.github.stripe-mcp", "com.stripe", "lookalike affix"},
		{"io.github.alice", "io.github.bob", "none"},
		{"uk.co.alpha", "uk.co.omega", "none"},
		{"com.alpha.mcp", "com.omega.mcp", "none"},
		{"com.alpha.cloud", "com.cloud", "none"},
		{"COM.Stripe", "com.stripe", "none"},
	} {
		var held Index
		held.AddNamespace(c.known)
		for how, matches := range map[string][]Match{
			"enrolling":         held.CheckNamespace(c.name),
			"without servers":   held.Check(c.name + "/x"),
			"with a server":     indexOf(c.known + "/pay").Check(c.name + "/x"),
			"both in a catalog": indexOf(c.known+"/pay", c.name+"/x").Check(c.name + "/x"),
		} {
			if got := verdict(matches); got != c.want {
				t.Errorf("%+q beside %q, %s: got %s, want %s", c.name, c.known, how, got, c.want)
			}
		}
	}
}

func TestOwners(t *testing.T) {
	x := indexOf("com.acme/notes", "com.acme/tasks", "io.github.acme/chat", "live.host.one/ledger", "plain-name")
	for name, want := range map[string]string{
		"COM.ACME/n0tes":        "notice other-root", // for io.github.acme alone
		"com.acme.labs/n0tes":   "notice other-root",
		"com.acme/chat":         "lookalike other-root",
		"io.github.acme/chat":   "lookalike other-root",
		"io.github.acme/second": "notice other-root",
		"live.host.one.x/acme":  "notice brand",
		"live.host.two/1edger":  "lookalike confusable",
		"live.host.two.acme/x":  "lookalike other-root",
		"live.host.one/ledger":  "none",
		"plain-name":            "none",
		"plain_name":            "lookalike delimiter",
		"com.acrne":             "lookalike confusable",
	} {
		if got := verdict(x.Check(name)); got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
	if got := verdict(indexOf("com.acme/notes").CheckNamespace("com.acme.labs")); got != "notice same-owner" {
		t.Errorf("enrolling under a known domain: got %s", got)
	}
}

func TestProtect(t *testing.T) {
	for _, c := range []pair{
		{"org.new/stripe", "stripe", "lookalike brand"},
		{"org.new/stripe-payments-mcp", "Stripe", "lookalike brand"},
		{"org.new/my-str1pe-bridge", "stripe", "lookalike confusable"},
		{"org.new/hugging-face-hub", "huggingface", "lookalike delimiter"},
		{"io.github.stripe-fans/x", "stripe", "lookalike brand"},
		{"com.stripe/x", "stripe", "lookalike brand"},
		{"org.new/full-stack", "slack", "none"},
		{"com.evil.stripe/x", "com.stripe", "lookalike other-root"},
		{"org.new/stripe-billing", "com.stripe", "lookalike brand"},
		{"com.stripe/stripe", "com.stripe", "none"},
		{"org.new/paymnets", "com.stripe/payments", "lookalike edit"},
		{"com.stripe/payments", "com.stripe/payments", "none"},
	} {
		var x Index
		x.Protect(c.known)
		if got := verdict(x.Check(c.name)); got != c.want {
			t.Errorf("%s with %s protected: got %s, want %s", c.name, c.known, got, c.want)
		}
	}
	var x Index
	x.Protect("com.stripe")
	if got := verdict(x.CheckNamespace("com.stripe")); got != "lookalike brand" {
		t.Errorf("asking for a protected namespace: got %s", got)
	}
}

func TestWords(t *testing.T) {
	for _, c := range []pair{
		{"read_file", "Read_File", "notice same-product"},
		{"server", "server", "notice same-product"},
		{"readFile", "read_file", "lookalike delimiter"},
		{"file_read", "read_file", "lookalike reorder"},
		{"acme-mcp", "acme", "lookalike affix"},
		{"acrne", "acme", "lookalike confusable"},
		{"write_file", "read_file", "none"},
	} {
		var w Words
		w.Add(c.known)
		if got := verdict(w.Check(c.name)); got != c.want {
			t.Errorf("%s beside %s: got %s, want %s", c.name, c.known, got, c.want)
		}
	}
}
