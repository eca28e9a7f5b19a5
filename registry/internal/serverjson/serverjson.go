// Package serverjson makes a copy of a signed server.json that fits the schema of 2025-12-11.
//
// The copy never launches anything that the original does not: a package or remote whose launch
// is broken is left out whole.
package serverjson

import (
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/assay-mcp/assay/signing/manifest"
	"github.com/assay-mcp/assay/signing/strictjson"
)

const maxNotes = 20

// Fit returns the copy, and JSON pointers to the first places where it differs from the document.
// The document must be strict JSON, and ref its name and version.
func Fit(document []byte, ref manifest.Ref) (fitted jsontext.Value, mended []string, err error) {
	var n notes
	if fitted = server(document, "", &n); fitted == nil {
		return nil, nil, fmt.Errorf("the server.json of %s lacks its name or version", ref)
	}
	// The schema requires a description, so this adds one if the copy has none.
	if members, _ := strictjson.Members(fitted); member(members, "description") == nil {
		fitted, err = manifest.ServerJSON(fitted, ref)
	}
	return fitted, n, err
}

var server = object(fields{
	"$schema":     {optional, uri},
	"name":        {required, text},
	"version":     {required, text},
	"description": {optional, label},
	"title":       {optional, label},
	"websiteUrl":  {optional, all(uri, webURL)},
	"repository": {optional, object(fields{
		"url": {required, uri}, "source": {required, text}, "id": {optional, text}, "subfolder": {optional, text},
	})},
	"icons": {optional, validItems(object(fields{
		"src":      {required, all(uri, webURL, matching(`^.{1,255}$`))},
		"mimeType": {optional, oneOf("image/png", "image/jpeg", "image/jpg", "image/svg+xml", "image/webp")},
		"sizes":    {optional, validItems(matching(`^(\d+x\d+|any)$`))},
		"theme":    {optional, oneOf("light", "dark")},
	}))},
	"packages": {optional, validItems(serverPackage)},
	"remotes":  {optional, validItems(object(httpTransport, variables))},
	// Any other key could be mistaken for metadata from the registry.
	"_meta": {optional, object(fields{"io.modelcontextprotocol.registry/publisher-provided": {optional, anyObject}})},
})

var serverPackage = object(fields{
	"registryType":         {required, text},
	"identifier":           {required, text},
	"transport":            {required, either(object(fields{"type": {required, oneOf("stdio")}}), object(httpTransport))},
	"version":              {pinsVersion, stringThat(func(s string) bool { return s != "" && s != "latest" })},
	"registryBaseUrl":      {affectsLaunch, uri},
	"fileSha256":           {affectsLaunch, matching(`^[a-f0-9]{64}$`)},
	"runtimeHint":          {affectsLaunch, text},
	"runtimeArguments":     {affectsLaunch, allItems(argument)},
	"packageArguments":     {affectsLaunch, allItems(argument)},
	"environmentVariables": {affectsLaunch, allItems(keyValue)},
})

var httpTransport = fields{
	"type":    {required, oneOf("streamable-http", "sse")},
	"url":     {required, webURL},
	"headers": {affectsLaunch, allItems(keyValue)},
}

var input = fields{
	"description": {optional, text},
	"placeholder": {optional, text},
	"format":      {optional, oneOf("string", "number", "boolean", "filepath")},
	"value":       {affectsLaunch, asString},
	"default":     {affectsLaunch, asString},
	"choices":     {affectsLaunch, allItems(asString)},
	"isRequired":  {affectsLaunch, boolean},
	"isSecret":    {affectsLaunch, boolean},
}

var (
	variables = fields{"variables": {affectsLaunch, mapOf(object(input))}}
	named     = fields{"name": {required, text}}
	keyValue  = object(input, variables, named)

	repeated   = fields{"isRepeated": {affectsLaunch, boolean}}
	positional = fields{"type": {required, oneOf("positional")}, "valueHint": {optional, text}}
	argument   = withDefaultType(either(
		object(input, variables, repeated, named,
			fields{"type": {required, oneOf("named")}, "valueHint": {optional, text}}),
		object(input, variables, repeated, positional, fields{"value": {required, asString}}),
		object(input, variables, repeated, positional, fields{"valueHint": {required, text}}),
	))
)
