# kubectl apply -f deploy/rayjob.yaml
# Change the images and BUCKET. docs/deploying.md shows how to make the secret `tumorboard`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tumorboard-train
spec:
  entrypoint: >-
    /home/tumorboard/jobs/train_all.yaml --data s3://BUCKET/scans --store s3://BUCKET/store
    --time-limit 1h
  # A second try resumes from the checkpoints in the store.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  rayClusterSpec:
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
          # A node's own disk is often too small, and a pod that fills it is evicted.
          volumes:
            - name: work
              ephemeral:
                volumeClaimTemplate:
                  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 220Gi}}}
          containers:
            - name: head
              image: REGISTRY/tumorboard:cpu
              env:
                - {name: TUMORBOARD_HOME, value: /home/tumorboard/work}
                - {name: TUMORBOARD_CACHE_GB, value: "200"}
              volumeMounts:
                - {name: work, mountPath: /home/tumorboard/work}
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
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            volumes:
              - name: work
                ephemeral:
                  volumeClaimTemplate:
                    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 110Gi}}}
            containers:
              - name: worker
                image: REGISTRY/tumorboard:cuda
                env:
                  - {name: TUMORBOARD_HOME, value: /home/tumorboard/work}
                  - {name: TUMORBOARD_CACHE_GB, value: "100"}
                volumeMounts:
                  - {name: work, mountPath: /home/tumorboard/work}
                securityContext: {allowPrivilegeEscalation: false}
                envFrom:
                  - secretRef: {name: tumorboard}
                resources:
                  requests: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
                livenessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  timeoutSeconds: 5
                  failureThreshold: 24
                readinessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 10
                  timeoutSeconds: 5
