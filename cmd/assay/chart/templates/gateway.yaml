{{- if .Values.gateway.enabled }}
{{- if and .Values.gateway.image (not .Values.gateway.dataClaim) (not .Values.gateway.discardData) }}
{{- fail (print "the servers in gateway.image would lose people's data whenever a pod ends: "
  "set gateway.dataClaim to a ReadWriteMany claim, or gateway.discardData=true if no server stores anything") }}
{{- end }}
{{- $part := dict "root" $ "part" "gateway" }}
{{ include "assay.deployment" $part }}
      initContainers:
        - name: trust
          {{- include "assay.container" $part | nindent 10 }}
          command: [/assay, kubernetes, prepare, --trust-dir=/etc/assay]
          args: {{- include "assay.trustArgs" $part | nindent 12 }}
          volumeMounts:
            - {name: anchor, mountPath: /anchor, readOnly: true}
            - {name: trust, mountPath: /etc/assay}
      containers:
        - name: gateway
          {{- include "assay.container" $part | nindent 10 }}
          command: [/assay, gateway, --catalog, "--listen=:8090"]
          env:
            {{- include "assay.databaseURL" .Values.gateway.databaseSecret | nindent 12 }}
            - {name: ASSAY_HOME, value: /data/home}
            # npm and uv keep their caches in HOME, and the image's own is read-only.
            - {name: HOME, value: /data}
            - {name: TMPDIR, value: /data}
            - {name: ASSAY_WORKLOAD, value: "{{ .Release.Namespace }}/{{ .Release.Name }}-gateway"}
            - {name: ASSAY_OIDC_ISSUER, value: {{ .Values.gateway.oidc.issuer | quote }}}
            - {name: ASSAY_OIDC_AUDIENCE, value: {{ .Values.gateway.oidc.audience | quote }}}
            {{- with .Values.gateway.oidc.scopes }}
            - {name: ASSAY_OIDC_SCOPES, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.gateway.publicURL }}
            - {name: ASSAY_PUBLIC_URL, value: {{ quote . }}}
            {{- end }}
            {{- with .Values.gateway.loginSecret }}
            - name: ASSAY_LOGIN_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: key}
            {{- end }}
            {{- range .Values.gateway.env }}
            - {{ toJson . }}
            {{- end }}
          ports: [{name: main, containerPort: 8090}]
          {{- include "assay.probes" (dict "scheme" "HTTP" "ready" "/readyz") | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if .Values.gateway.dataClaim }}
            # Without a volume of its own, the folder above a mount would belong to root.
            - {name: home, mountPath: /data/home}
            - {name: people, mountPath: /data/home/people}
            {{- end }}
            - {name: trust, mountPath: /etc/assay, readOnly: true}
      volumes:
        - {name: data, emptyDir: {}}
        {{- with .Values.gateway.dataClaim }}
        - {name: home, emptyDir: {}}
        - {name: people, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        - {name: trust, emptyDir: {}}
        {{- include "assay.anchorVolume" . | nindent 8 }}
---
{{ include "assay.network" (merge (dict "port" 8090 "from" .Values.networkPolicy.from) $part) }}
{{- end }}
