{{- /* The webhook's certificate, and its registration with the API server. */}}
{{- define "assay.admissionMetadata" -}}
name: {{ .Release.Name }}-{{ .Release.Namespace }}
{{- if .Values.webhook.issuer }}
annotations: {cert-manager.io/inject-ca-from: "{{ .Release.Namespace }}/{{ .Release.Name }}-webhook"}
{{- end }}
{{- end }}

{{- /* Takes "root", "authority", "path", and "labels", the values of the namespace's label that it applies to. */}}
{{- define "assay.admissionHook" -}}
{{- $values := .root.Values.webhook -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: 25
failurePolicy: {{ eq $values.mode "warn" | ternary "Ignore" "Fail" }}
clientConfig:
  {{- if $values.url }}
  url: {{ print $values.url .path | quote }}
  {{- else }}
  service: {name: {{ .root.Release.Name }}-webhook, namespace: {{ .root.Release.Namespace | quote }}, port: 8443, path: {{ .path }}}
  {{- end }}
  {{- with .authority }}
  caBundle: {{ . }}
  {{- end }}
namespaceSelector:
  matchExpressions:
    - {key: assay-mcp.github.io/guard, operator: Exists}
    {{- with .labels }}
    - {{ toJson . }}
    {{- end }}
    - key: kubernetes.io/metadata.name
      operator: NotIn
      values: {{ concat (list .root.Release.Namespace "kube-system" "kube-public" "kube-node-lease") $values.exemptNamespaces | toJson }}
{{- end }}

{{- if .Values.webhook.enabled }}
{{- $part := dict "root" $ "part" "webhook" }}
{{- $name := printf "%s-webhook" .Release.Name }}
{{- $host := printf "%s.%s.svc" $name .Release.Namespace }}
{{- with .Values.webhook.url }}{{ $host = (urlParse .).hostname }}{{ end }}
{{- $isAddress := regexMatch "^[0-9.]+$|:" $host }}
{{- $authority := "" }}
{{- if .Values.webhook.issuer }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "assay.metadata" $part | nindent 2 }}
spec:
  secretName: {{ $name }}
  {{ $isAddress | ternary "ipAddresses" "dnsNames" }}: [{{ $host | quote }}]
  issuerRef: {{ toJson .Values.webhook.issuer }}
{{- else }}
{{- /* An upgrade keeps the certificate, or running webhooks would be refused until they had loaded the new one. */}}
{{- $data := (lookup "v1" "Secret" .Release.Namespace $name).data | default dict }}
{{- if ne ($data.host | default "") (b64enc $host) }}
{{- $ca := genCA $name 3650 }}
{{- $cert := genSignedCert $name ($isAddress | ternary (list $host) list) ($isAddress | ternary list (list $host)) 3650 $ca }}
{{- $data = dict "host" (b64enc $host) "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $cert.Cert) "tls.key" (b64enc $cert.Key) }}
{{- end }}
{{- $authority = get $data "ca.crt" }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {{- include "assay.metadata" $part | nindent 2 }}
data: {{ toJson $data }}
{{- end }}
{{- if eq .Values.webhook.mode "enforce" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {{- include "assay.admissionMetadata" . | nindent 2 }}
webhooks:
  - name: guard.assay-mcp.github.io
    {{- include "assay.admissionHook" (dict "root" $ "authority" $authority "path" "/mutate") | nindent 4 }}
    reinvocationPolicy: IfNeeded
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{- include "assay.admissionMetadata" . | nindent 2 }}
webhooks:
  {{- /* Every value of the label but "annotated" is strict, so that a typing mistake does not switch the check off. */}}
  {{- range $path, $operator := dict "/validate" "In" "/validate/required" "NotIn" }}
  - name: {{ base $path }}.assay-mcp.github.io
    {{- $labels := dict "key" "assay-mcp.github.io/guard" "operator" $operator "values" (list "annotated") }}
    {{- include "assay.admissionHook" (dict "root" $ "authority" $authority "path" $path "labels" $labels) | nindent 4 }}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/ephemeralcontainers]}
    # Labels and finalizers can change while the webhook is down.
    matchConditions:
      - name: containers-or-annotations
        expression: >-
          oldObject == null || object.spec != oldObject.spec ||
          object.metadata.?annotations != oldObject.metadata.?annotations
  {{- end }}
{{- end }}
