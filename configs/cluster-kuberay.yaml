# A study as a KubeRay RayJob, which creates a Ray cluster, runs the study and deletes the cluster.
# This file has never been launched. It is written for KubeRay 1.6 or later.
#
# 1. Build an image with Python 3.14, bash, wget, libgomp1 and `distbench[cluster,s3]`.
# 2. Create a Secret with DISTBENCH_CACHE_KEY, and with the bucket's credentials unless the pods get
#    them from a service account. Without the key, a new head cannot use the cached results.
#      kubectl create secret generic distbench --from-env-file=secrets.env
# 3. Fill in the image and the config below, and run `kubectl apply -f configs/cluster-kuberay.yaml`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: distbench-study
data:
  study.yaml: |
    datasets:
      - {path: "s3://my-bucket/claims.parquet", target: fraud}
    cache_dir: s3://my-bucket/cache
    out: s3://my-bucket/runs/claims
    mlflow: false  # or remove this line, and add MLFLOW_TRACKING_URI to the Secret
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: distbench
spec:
  entrypoint: distbench run /etc/distbench/study.yaml --address auto
  backoffLimit: 2  # A retry gets a new cluster, and resumes from `cache_dir`.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}  # The head runs the driver, and no fit.
      template:
        spec:
          containers:
            - name: head
              image: &image registry.example.com/distbench:VERSION
              env: &variables
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
              envFrom: &secrets
                - secretRef: {name: distbench}
              resources:
                limits: {cpu: "2", memory: 16Gi}
              volumeMounts:
                - {name: study, mountPath: /etc/distbench, readOnly: true}
          volumes:
            - {name: study, configMap: {name: distbench-study}}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                env: *variables
                envFrom: *secrets  # Workers write results to the cache.
                resources:
                  limits: {cpu: "8", memory: 32Gi}  # One task runs for each CPU.
