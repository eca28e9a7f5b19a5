{{/* A "part" is the registry, the gateway or the webhook. These templates take (dict "root" $ "part" NAME). */}}

{{- define "assay.selector" -}}
app.kubernetes.io/name: assay
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "assay.metadata" -}}
name: {{ .root.Release.Name }}-{{ .part }}
labels: {{- include "assay.selector" . | nindent 2 }}
{{- end }}

{{- define "assay.registryURL" -}}
{{ .Values.registry.url | default (printf "http://%s-registry.%s.svc:8080" .Release.Name .Release.Namespace) }}
{{- end }}

{{/* The start of a Deployment, up to its containers. */}}
{{- define "assay.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "assay.metadata" . | nindent 2 }}
spec:
  replicas: {{ (get .root.Values .part).replicas }}
  selector:
    matchLabels: {{- include "assay.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "assay.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # Otherwise a Service named assay-registry would set variables such as ASSAY_REGISTRY_PORT.
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "assay.selector" . | nindent 14 }}
{{- end }}

{{- define "assay.container" -}}
{{- $values := get .root.Values .part -}}
image: {{ $values.image | default .root.Values.image | quote }}
resources: {{ toJson $values.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes "scheme" and "ready" too. A large registry needs minutes before it listens. */}}
{{- define "assay.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: main, scheme: {{ .scheme }}}
  periodSeconds: 2
  failureThreshold: 300
livenessProbe:
  httpGet: {path: /healthz, port: main, scheme: {{ .scheme }}}
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: {{ .ready | quote }}, port: main, scheme: {{ .scheme }}}
  timeoutSeconds: 6
# Nodes go on sending requests to a pod for a moment after its end has begun.
lifecycle:
  preStop: {sleep: {seconds: 5}}
{{- end }}

{{/* Takes the name of a Secret. */}}
{{- define "assay.databaseURL" -}}
- name: ASSAY_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ . | quote }}, key: url}
{{- end }}

{{/* The volume with the registry's public trust.json. It leaves out the key, which is in the same Secret. */}}
{{- define "assay.anchorVolume" -}}
- name: anchor
  secret:
    secretName: {{ .Release.Name }}-keys
    items: [{key: trust.json, path: trust.json}]
{{- end }}

{{- define "assay.trustArgs" -}}
{{- $trust := merge (dict "gateway" (eq .part "gateway")) .root.Values.trust -}}
- --anchor=/anchor/trust.json
- {{ printf "--registry=%s" (include "assay.registryURL" .root) | quote }}
- {{ printf "--trust=%s" (toJson $trust | replace "$" "$$") | quote }}
{{- end }}

{{/* The Service, PodDisruptionBudget and NetworkPolicy of a part. Takes "port" and "from" too. */}}
{{- define "assay.network" -}}
apiVersion: v1
kind: Service
metadata: {{- include "assay.metadata" . | nindent 2 }}
spec:
  selector: {{- include "assay.selector" . | nindent 4 }}
  ports: [{name: main, port: {{ .port }}, targetPort: main}]
  {{- if eq .part "gateway" }}
  # A session lives in one replica.
  sessionAffinity: ClientIP
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "assay.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "assay.selector" . | nindent 6 }}
{{- if .root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "assay.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "assay.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .port }}}]
      from: {{ toJson .from }}
{{- end }}
{{- end }}
