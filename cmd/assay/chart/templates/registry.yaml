{{- $part := dict "root" $ "part" "registry" }}
{{- $values := .Values.registry }}
{{- define "assay.registryEnv" -}}
{{ include "assay.databaseURL" .Values.registry.databaseSecret }}
- {name: ASSAY_DATA, value: /data/registry}
- {name: ASSAY_OCI_REPOSITORY, value: {{ .Values.registry.ociRepository | quote }}}
- {name: ASSAY_ORIGIN, value: {{ .Values.registry.origin | quote }}}
- {name: ASSAY_LOG_FORMAT, value: json}
- {name: DOCKER_CONFIG, value: /docker}
- {name: TMPDIR, value: /data}
{{- range .Values.registry.env }}
- {{ toJson . }}
{{- end }}
{{- end }}
{{ include "assay.deployment" $part }}
      serviceAccountName: {{ .Release.Name }}-registry
      initContainers:
        - name: keys
          {{- include "assay.container" $part | nindent 10 }}
          command: [/assay, kubernetes, keys, "--secret={{ .Release.Name }}-keys", --service-account=/account]
          env: {{- include "assay.registryEnv" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: docker, mountPath: /docker, readOnly: true}
            # Only this container can speak to the Kubernetes API.
            - {name: account, mountPath: /account, readOnly: true}
      containers:
        - name: registry
          {{- include "assay.container" $part | nindent 10 }}
          command: [/assay, serve, "--listen=:8080"]
          env: {{- include "assay.registryEnv" . | nindent 12 }}
          ports: [{name: main, containerPort: 8080}]
          {{- include "assay.probes" (dict "scheme" "HTTP" "ready" "/readyz?exclude=disk") | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: docker, mountPath: /docker, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - name: docker
          {{- if $values.ociSecret }}
          secret:
            secretName: {{ $values.ociSecret | quote }}
            items: [{key: .dockerconfigjson, path: config.json}]
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: account
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
---
{{ include "assay.network" (merge (dict "port" 8080 "from" (append .Values.networkPolicy.from (dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/instance" .Release.Name))))) $part) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "assay.metadata" $part | nindent 2 }}
automountServiceAccountToken: false
---
# The first replica makes the Secret with the registry's key. Helm does not own it, so no upgrade or uninstall loses it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "assay.metadata" $part | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, update], resourceNames: ["{{ .Release.Name }}-keys"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "assay.metadata" $part | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-registry}
subjects: [{kind: ServiceAccount, name: {{ .Release.Name }}-registry, namespace: {{ .Release.Namespace | quote }}}]
