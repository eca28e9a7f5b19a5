package api

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/assay-mcp/assay/registry/catalog"
	"github.com/assay-mcp/assay/verify/launch"
)

// guardedPrefix is a second base path for the MCP Registry API. There, every server is listed with the command that
// starts it through the guard.
const guardedPrefix = "/guarded"

type (
	// An offer is one catalog record, or a page of records.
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
	// An offeredVariable has no value, because the publisher must not set the guard's environment.
	offeredVariable struct {
		Name        string `json:"name"`
		Description string `json:"description,omitempty"`
		Required    bool   `json:"isRequired,omitzero"`
		Secret      bool   `json:"isSecret,omitzero"`
	}
)

// guard replaces the packages and remotes of each server with the guard's command.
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
	// One unreadable document must not fail the whole page, so it is offered without variables.
	d, _ := launch.Parse(server)
	// If VS Code does not know a registry type, it runs the type as the command, with only the arguments. The
	// identifier is deliberately not a valid npm name, so a client that falls back to npx finds nothing.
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

// sendGuarded sends a catalog answer in which every server is started through the guard.
func sendGuarded(c echo.Context, a *catalog.Answer) error {
	data, err := a.Append(nil)
	if err != nil {
		return err
	}
	var o offer
	if err := json.Unmarshal(data, &o); err != nil {
		return err
	}
	if err := o.guard(); err != nil {
		return err
	}
	if data, err = json.Marshal(o); err != nil {
		return err
	}
	return sendBytes(c, echo.MIMEApplicationJSON, data)
}
