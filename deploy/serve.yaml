# serve deploy deploy/serve.yaml
# Change `model`. On any host but loopback, Ray must have been started with TUMORBOARD_API_KEY set
# on every node, or the gateway refuses to start.
proxy_location: EveryNode
http_options: {host: 0.0.0.0, port: 8000}
logging_config: {enable_access_log: false}

applications:
  - name: tumorboard
    route_prefix: /
    import_path: tumorboard.serving.graph:application
    # A version's networks are dealt among the groups in turn. List one deployment for each group.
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
      # A member uses as many cores as its replica has whole CPUs. To run it on a GPU, give it a
      # share of one: {num_cpus: 1, num_gpus: 0.5}.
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
      # It holds the jobs' results and the metrics, so there is exactly one.
      - name: ledger
        num_replicas: 1
