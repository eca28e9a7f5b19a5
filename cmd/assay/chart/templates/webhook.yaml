{{- if .Values.webhook.enabled }}
{{- $part := dict "root" $ "part" "webhook" }}
{{ include "assay.deployment" $part }}
      containers:
        - name: webhook
          {{- include "assay.container" $part | nindent 10 }}
          command: [/assay, kubernetes, webhook, "--listen=:8443", --home=/data/home]
          args:
            - {{ printf "--image=%s" .Values.image | quote }}
            - --warn-only={{ eq .Values.webhook.mode "warn" }}
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            {{- include "assay.trustArgs" $part | nindent 12 }}
          env: {{ toJson .Values.webhook.env }}
          ports: [{name: main, containerPort: 8443}]
          {{- include "assay.probes" (dict "scheme" "HTTPS" "ready" "/healthz") | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: anchor, mountPath: /anchor, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tls, secret: {secretName: {{ .Release.Name }}-webhook}}
        {{- include "assay.anchorVolume" . | nindent 8 }}
---
{{- /* The API server has no pod that a selector could name, so anyone may connect. */}}
{{ include "assay.network" (merge (dict "port" 8443 "from" list) $part) }}
{{- end }}
