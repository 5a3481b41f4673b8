apiVersion: v2
name: rocm-exporter
description: AMD GPU metrics and health, per GPU and per container, with alerts and dashboards
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.26.0-0"  # a Service's internalTrafficPolicy
keywords: [amd, gpu, rocm, prometheus, monitoring]
