# docs/kubernetes.md explains these values.

# The image that you have built from the Dockerfile. Guarded pods pull it too.
image: ""
imagePullSecrets: []

# Members of a client's trust file, such as max_age or sigstore, for the gateway and for guards in pods.
trust: {}

registry:
  replicas: 2
  # A Secret of yours with the key "url", which holds postgres://USER:PASSWORD@HOST/DATABASE.
  databaseSecret: ""
  # HOST/PATH in your OCI registry, and a Secret of type kubernetes.io/dockerconfigjson if that needs a login.
  ociRepository: ""
  ociSecret: ""
  # The registry's permanent name. The default is random.
  origin: ""
  # The URL at which pods reach the registry. The default is its Service.
  url: ""
  # More settings, as in a container: [{name: ASSAY_APPROVERS, value: "2"}]
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

gateway:
  enabled: false
  replicas: 2
  # An image with /assay, the runtimes of your servers and a numeric USER. The default can reach only remote servers.
  image: ""
  # As registry.databaseSecret, but for another database and account: the servers in the gateway's pod can read it.
  databaseSecret: ""
  oidc: {issuer: "", audience: "", scopes: ""}
  # The URL of /mcp that clients are given.
  publicURL: ""
  # A Secret of yours with the key "key", which holds 32 or more random characters. It encrypts people's logins.
  loginSecret: ""
  # A ReadWriteMany claim of yours for each person's data folders. With an image of your own, give either this or
  # discardData, with which each pod has its own folders and loses them when it ends.
  dataClaim: ""
  discardData: false
  env: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

webhook:
  enabled: true
  replicas: 2
  # "warn" admits every pod unchanged, and only warns.
  mode: enforce
  # A cert-manager issuer, such as {kind: ClusterIssuer, name: internal-ca}. Without one, the chart makes a certificate.
  issuer: {}
  # Namespaces that are never checked, besides the chart's own and Kubernetes's.
  exemptNamespaces: []
  # The webhook's URL, if the API server cannot reach its Service.
  url: ""
  env: []
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

networkPolicy:
  enabled: true
  # Who may reach the registry and the gateway. The default is every pod in the cluster.
  from:
    - namespaceSelector: {}
