package api

import (
	"bytes"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/verify/launch"
)

// guardedPrefix is a second base address for the MCP Registry API, at which every server is its guard's command.
const guardedPrefix = "/guarded"

type (
	// An offer is a record, or a page of them.
	offer struct {
		Server  *offeredServer `json:"server,omitzero"`
		Servers []offer        `json:"servers,omitzero"`
		Rest    jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
	}
	offeredServer struct {
		Name     string         `json:"name"`
		Packages jsontext.Value `json:"packages"`
		Remotes  jsontext.Value `json:"remotes,omitzero"`
		Rest     jsontext.Value `json:",embed"` //nolint:staticcheck // It knows this option by its former name.
	}
	offeredPackage struct {
		RegistryType string `json:"registryType"`
		Identifier   string `json:"identifier"`
		RuntimeHint  string `json:"runtimeHint"`
		Transport    struct {
			Type string `json:"type"`
		} `json:"transport"`
		Arguments []offeredArgument `json:"packageArguments"`
		Variables []offeredVariable `json:"environmentVariables,omitempty"`
	}
	offeredArgument struct {
		Type  string `json:"type"`
		Value string `json:"value"`
	}
	// An offeredVariable has no value, since the guard's environment is not the publisher's to set.
	offeredVariable struct {
		Name        string `json:"name"`
		Description string `json:"description,omitempty"`
		Required    bool   `json:"isRequired,omitzero"`
		Secret      bool   `json:"isSecret,omitzero"`
	}
)

func (o offer) guard() error {
	for _, record := range o.Servers {
		if err := record.guard(); err != nil {
			return err
		}
	}
	s := o.Server
	if s == nil {
		return nil
	}
	server, err := json.Marshal(s)
	if err != nil {
		return err
	}
	// One document that cannot be read must not cost the page. It is offered without variables.
	d, _ := launch.Parse(server)
	// VS Code runs a registry type that it does not know as the command, with the arguments alone.
	// The identifier is no valid name in npm, where a client that falls back to npx would look for it.
	p := offeredPackage{RegistryType: "assay", Identifier: "assay:" + s.Name, RuntimeHint: "assay"}
	p.Transport.Type, p.Arguments = "stdio", []offeredArgument{{"positional", "guard"}, {"positional", s.Name}}
	if len(d.Packages) > 0 {
		for _, v := range d.Packages[0].OpenVariables() {
			if !launch.IsRunnerSetting(v.Name) {
				p.Variables = append(p.Variables, offeredVariable{v.Name, v.Description, v.IsRequired(), v.IsSecret()})
			}
		}
	}
	packages := []offeredPackage{p}
	if strings.HasPrefix(s.Name, "-") {
		// The guard would read the name as a flag.
		packages = nil
	}
	s.Remotes = nil
	s.Packages, err = json.Marshal(packages)
	return err
}

// heldAnswer keeps an answer back.
type heldAnswer struct {
	header http.Header
	bytes.Buffer
}

func (h *heldAnswer) Header() http.Header { return h.header }
func (h *heldAnswer) WriteHeader(int)     {}

// offerGuard rewrites what a catalog route answers.
func offerGuard(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		if c.Request().Method != http.MethodGet {
			return next(c)
		}
		// The inner answer must be whole and plain.
		asked := c.Request().Header.Clone()
		c.Request().Header.Del(echo.HeaderAcceptEncoding)
		c.Request().Header.Del("If-None-Match")
		response, held := c.Response(), &heldAnswer{header: http.Header{}}
		c.SetResponse(echo.NewResponse(held, c.Echo()))
		defer c.SetResponse(response)
		if err := next(c); err != nil {
			return err
		}
		var o offer
		if err := json.Unmarshal(held.Bytes(), &o); err != nil {
			return err
		}
		if err := o.guard(); err != nil {
			return err
		}
		data, err := json.Marshal(o)
		if err != nil {
			return err
		}
		c.SetResponse(response)
		c.Request().Header = asked
		return sendBytes(c, echo.MIMEApplicationJSON, data)
	}
}
