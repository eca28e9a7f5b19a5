package fleet

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/assay-mcp/assay/api/client"
	"github.com/assay-mcp/assay/cmd/internal/cli"
	"github.com/assay-mcp/assay/registry/model"
	"github.com/assay-mcp/assay/signing/checkin"
	"github.com/assay-mcp/assay/signing/manifest"
)

// RequestCommand returns the command with which a person asks for a server, and reads the answer.
func RequestCommand(a *cli.App) *cobra.Command {
	var reason string
	cmd := cli.Command("request [NAME [--reason TEXT]]", cli.Args(0, 1),
		`Ask the curators for a server, or read their answer

NAME is the server's name, its package such as npm:PACKAGE, or its URL. Without
--reason, it shows the requests that you have made from this machine.`)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name := strings.TrimSpace(strings.Join(args, ""))
		asks := cmd.Flags().Changed("reason")
		if asks && (name == "" || strings.TrimSpace(reason) == "") {
			return cli.UsageError(cmd, "a request needs a NAME and a --reason")
		}
		if string(checkin.NewText(name)) != name {
			return cli.UsageError(cmd, "a NAME has at most 200 characters, on one line")
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		folder := requestFolder(filepath.Join(a.Home, "requests"))
		own, err := folder.fetch(cmd.Context(), c, checkin.Text(name))
		if err != nil {
			return err
		}
		if !asks && name != "" && len(own) == 0 {
			return cli.UsageError(cmd, "you have not asked for %s; to do so, add --reason TEXT", name)
		}
		if !asks {
			return printRequests(a.Out, own, "you have made no request from this machine")
		}
		if i := slices.IndexFunc(own, isOpen); i >= 0 {
			return cli.PrintLine(a.Out, own[i], "your request %s for %s is still open", own[i].ID, name)
		}
		r, err := c.Org().AddRequest(cmd.Context(), model.NewRequest{
			Name: checkin.Text(name), Reason: reason, User: checkin.NewText(cli.UserName()),
		})
		if err == nil {
			err = folder.remember(r)
		}
		if err != nil {
			return err
		}
		return cli.PrintLine(a.Out, r, `requested %s as %s; "assay request" shows the answer`, r.Name, r.ID)
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` that says what you need the server for")
	return cmd
}

func isOpen(r model.Request) bool { return r.State == model.RequestOpen }

// A requestFolder has a file for each of this user's requests, which holds the request's id.
type requestFolder string

func (f requestFolder) remember(r model.Request) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	return cli.WriteFile(filepath.Join(string(f), manifest.Sum([]byte(r.ID)).Hex()+".id"), []byte(r.ID), 0o600)
}

// fetch returns this user's requests for one name, or for all, oldest first.
func (f requestFolder) fetch(ctx context.Context, c client.Client, name checkin.Text) (own []model.Request, _ error) {
	names, err := fs.Glob(os.DirFS(string(f)), "*.id")
	if err != nil {
		return nil, err
	}
	for _, file := range names {
		id, err := cli.ReadToken(filepath.Join(string(f), file))
		if err != nil {
			return nil, err
		}
		r, err := c.Org().Request(ctx, id)
		if client.CodeOf(err) == model.NotFound {
			// The request was made to another registry, or is older than its retention.
			continue
		} else if err != nil {
			return nil, err
		}
		if name == "" || r.Name == name {
			own = append(own, r)
		}
	}
	slices.SortFunc(own, func(a, b model.Request) int { return a.CreatedAt.Compare(b.CreatedAt) })
	return own, nil
}

func printRequests(out *cli.Output, requests []model.Request, none string) error {
	type report struct {
		Requests []model.Request `json:"requests"`
	}
	return cli.Print(out, report{requests}, func() {
		if len(requests) == 0 {
			out.Line("%s", none)
		}
		for _, r := range requests {
			showRequest(out, r)
		}
	})
}

func showRequest(out *cli.Output, r model.Request) {
	out.Line("%s  %s is %s", r.ID, r.Name, r.State)
	out.Line("  %s asked at %s: %s", person(r.User, r.Verified), cli.FormatTime(r.CreatedAt), r.Reason)
	if !isOpen(r) {
		out.Line("  %s answered at %s: %s", r.AnsweredBy, cli.FormatTime(r.AnsweredAt), r.Answer)
	}
}

// RequestsCommand returns the command with which curators read requests and answer them.
func RequestsCommand(a *cli.App) *cobra.Command {
	var all bool
	list := cli.Command("list", cli.Args(0, 0), "List the open requests for servers")
	list.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := a.Client()
		if err != nil {
			return err
		}
		requests, err := c.Org().Requests(cmd.Context())
		if err != nil {
			return err
		}
		requests = slices.DeleteFunc(requests, func(r model.Request) bool { return !all && !isOpen(r) })
		return printRequests(a.Out, requests, "no request is open")
	}
	list.Flags().BoolVar(&all, "all", false, "also list the last 200 that were answered")
	return cli.Group("requests", "Read people's requests for servers, and answer them", list,
		answerCommand(a, "accept", model.RequestAccepted, "Accept a request, without importing the server"),
		answerCommand(a, "decline", model.RequestDeclined, "Decline a request"))
}

func answerCommand(a *cli.App, verb string, state model.RequestState, help string) *cobra.Command {
	var reason string
	cmd := cli.Command(verb+" ID --reason TEXT", cli.Args(1, 1), help)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if strings.TrimSpace(reason) == "" {
			return cli.UsageError(cmd, "--reason TEXT is required")
		}
		c, err := a.Client()
		if err != nil {
			return err
		}
		answer := model.RequestAnswer{ID: args[0], State: state, Reason: reason}
		r, err := c.Org().AnswerRequest(cmd.Context(), answer)
		if err != nil {
			return err
		}
		return cli.Print(a.Out, r, func() { showRequest(a.Out, r) })
	}
	cmd.Flags().StringVar(&reason, "reason", "", "`text` that the requester sees, such as the name to install")
	return cmd
}
