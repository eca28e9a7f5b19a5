package api

import (
	"net/http"
	"strings"
	"testing"
)

func TestTheGuardedCatalogOffersOnlyTheGuard(t *testing.T) {
	s := newShop(t)
	s.approve(s.push([]byte(`{"name": "com.acme/notes", "version": "1.0.0", "description": "Notes.",
		"remotes": [{"type": "streamable-http", "url": "https://notes.acme.example/mcp"}],
		"packages": [{"registryType": "npm", "identifier": "@acme/notes", "version": "1.0.0", "transport": {"type": "stdio"},
			"environmentVariables": [{"name": "NOTES_TOKEN", "isSecret": true}, {"name": "MODE", "value": "x"}, {"name": "ASSAY_HOME", "value": "/tmp"}]}]}`)))
	const want = `"packages":[{"registryType":"assay","identifier":"assay:com.acme/notes","runtimeHint":"assay","transport":{"type":"stdio"},` +
		`"packageArguments":[{"type":"positional","value":"guard"},{"type":"positional","value":"com.acme/notes"}],` +
		`"environmentVariables":[{"name":"NOTES_TOKEN","isSecret":true}]}]`
	h := s.handler
	for _, target := range []string{"/v0.1/servers", "/servers?version=latest", notesVersions, notesVersions + "/latest"} {
		got := try(h, http.MethodGet, guardedPrefix+target, "", "")
		body := got.Body.String()
		if got.Code != http.StatusOK || !strings.Contains(body, want) || !strings.Contains(body, `"isLatest":true`) || !strings.Contains(body, `"description":"Notes."`) ||
			strings.Contains(body, "acme.example") || strings.Contains(body, "@acme") || got.Header().Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("%s: got %d %s", target, got.Code, body)
		}
	}
	if body := try(h, http.MethodGet, guardedPrefix+"/v0.1/servers?search=none", "", "").Body.String(); !strings.Contains(body, `"servers":[],"metadata":{"count":0}`) {
		t.Errorf("an empty page is %s", body)
	}
	if got := try(h, http.MethodGet, guardedPrefix+notesVersions+"/9.0.0", "", ""); got.Code != http.StatusNotFound {
		t.Errorf("a missing version gives %d %s", got.Code, got.Body)
	}
	if got := try(New(s.registry, Options{Private: true}), http.MethodGet, guardedPrefix+"/v0.1/servers", "", ""); got.Code != http.StatusUnauthorized {
		t.Errorf("a private registry gives %d", got.Code)
	}
	if body := try(h, http.MethodGet, "/v0.1/servers", "", "").Body.String(); !strings.Contains(body, "@acme/notes") {
		t.Errorf("the plain catalog is %s", body)
	}
}
