# kubectl apply -f deploy/rayservice.yaml
# Change the images and BUCKET. The secret `tumorboard` must hold TUMORBOARD_API_KEY.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: tumorboard
spec:
  # The same as serve.yaml.
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000}
    logging_config: {enable_access_log: false}

    applications:
      - name: tumorboard
        route_prefix: /
        import_path: tumorboard.serving.graph:application
        args: {model: "s3://BUCKET/store", member_groups: 2}
        deployments:
          - name: gateway
            ray_actor_options: {num_cpus: 0.25}
            autoscaling_config: {min_replicas: 1, max_replicas: 4, target_ongoing_requests: 32}
          - name: preprocess
            ray_actor_options: {num_cpus: 0.5}
            autoscaling_config: &stage
              min_replicas: 1
              max_replicas: 8
              target_ongoing_requests: 2
              upscale_delay_s: 10
              downscale_delay_s: 300
          - name: members-0
            ray_actor_options: {num_cpus: 1}
            autoscaling_config: *stage
          - name: members-1
            ray_actor_options: {num_cpus: 1}
            autoscaling_config: *stage
          - name: router
            ray_actor_options: {num_cpus: 0.25}
            autoscaling_config: *stage
          - name: fusion
            ray_actor_options: {num_cpus: 0.5}
            autoscaling_config: *stage
          - name: ledger
            num_replicas: 1
  rayClusterConfig:
    rayVersion: "2.61.0"
    # KubeRay makes the token, and gives it to every pod.
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 180}
    headGroupSpec:
      # The operator needs the dashboard, so it is reachable inside the cluster, with the token.
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: head
              image: REGISTRY/tumorboard:cpu
              securityContext: {allowPrivilegeEscalation: false}
              envFrom:
                - secretRef: {name: tumorboard}
              resources:
                requests: {cpu: "4", memory: 16Gi}
                limits: {cpu: "4", memory: 16Gi}
              livenessProbe:
                httpGet: {path: /api/local_raylet_healthz, port: 52365}
                initialDelaySeconds: 30
                timeoutSeconds: 5
                failureThreshold: 24
              readinessProbe:
                httpGet: {path: /api/local_raylet_healthz, port: 52365}
                initialDelaySeconds: 10
                timeoutSeconds: 5
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            containers:
              - name: worker
                image: REGISTRY/tumorboard:cpu
                securityContext: {allowPrivilegeEscalation: false}
                envFrom:
                  - secretRef: {name: tumorboard}
                resources:
                  requests: {cpu: "4", memory: 8Gi}
                  limits: {cpu: "4", memory: 8Gi}
                livenessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                  failureThreshold: 24
                readinessProbe:
                  httpGet: {path: /-/healthz, port: 8000}
                  initialDelaySeconds: 10
                  timeoutSeconds: 5
      # These start only for members that ask for `num_gpus`.
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            containers:
              - name: worker
                image: REGISTRY/tumorboard:cuda
                securityContext: {allowPrivilegeEscalation: false}
                envFrom:
                  - secretRef: {name: tumorboard}
                resources:
                  requests: {cpu: "4", memory: 16Gi}
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: 1}
                livenessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                  failureThreshold: 24
                readinessProbe:
                  httpGet: {path: /-/healthz, port: 8000}
                  initialDelaySeconds: 10
                  timeoutSeconds: 5
