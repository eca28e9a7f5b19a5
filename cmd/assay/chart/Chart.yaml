apiVersion: v2
name: assay
description: A signed manifest registry for MCP servers, with a gateway and a webhook that guards servers in pods
type: application
version: 0.1.0
kubeVersion: ">=1.30.0-0"
