# Turnout as a KubeRay RayService. The image needs `pip install ".[ray]"` and `turnout fetch`.
#   kubectl create secret generic turnout --from-literal=TURNOUT_API_KEY=...
# It also needs a PersistentVolumeClaim called turnout-state, for the state file on the head.
# Editing `policy` and applying this again restarts nothing.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: turnout
spec:
  serveConfigV2: |
    http_options: {host: 0.0.0.0, port: 8000}
    applications:
      - name: turnout
        import_path: turnout:ray_app
        args: {model: default, threads: 1}
        deployments:
          - name: Turnout
            autoscaling_config: {min_replicas: 2, max_replicas: 16, target_ongoing_requests: 64}
            user_config:
              policy: |
                {"default": "general",
                 "classes": {"code": {"device": "coder"}},
                 "targets": {"general": {"url": "http://general:8000"},
                             "coder": {"url": "http://coder:8000"}}}
  rayClusterConfig:
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - &node
              name: ray
              image: your-registry/turnout
              env:
                - {name: XDG_STATE_HOME, value: /state}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                - {name: RAY_SERVE_PROXY_PREFER_LOCAL_NODE_ROUTING, value: "0"}
              envFrom: [{secretRef: {name: turnout}}]
              resources: {limits: {cpu: "2", memory: 4Gi}}
              volumeMounts: [{name: state, mountPath: /state}]
          volumes: [{name: state, persistentVolumeClaim: {claimName: turnout-state}}]
    workerGroupSpecs:
      - groupName: replicas
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            containers: [*node]
            volumes: [{name: state, emptyDir: {}}]
