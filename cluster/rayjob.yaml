# One raytrain command on a cluster of its own, which KubeRay makes for it and deletes after it.
# Fill in each placeholder (see docs/launching.md), then:  kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raytrain
spec:
  entrypoint: >-
    python -m raytrain grid REPLACE_ME_DATA_URI
    --config /opt/raytrain/experiments/oct_quick.yaml --out REPLACE_ME_RUN_URI
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 300
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"  # it decodes the images and runs the driver, and trains nothing
        disable-usage-stats: "true"
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"  # the job ends with its head
        spec:
          # KubeRay lets this account list pods and resize the cluster, so the workers have another.
          serviceAccountName: REPLACE_ME_HEAD_SERVICE_ACCOUNT
          restartPolicy: Never
          securityContext: &unprivileged
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: head
              image: &image REPLACE_ME_IMAGE
              securityContext: &confined
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              env:
                # These three describe the workers below, which Ray cannot tell a job about.
                - {name: RAYTRAIN_WORKER_GPUS, value: "1"}
                - {name: RAYTRAIN_WORKER_CPUS, value: "6"}
                - {name: RAYTRAIN_GPU_MEMORY_GB, value: "22"}  # an NVIDIA L4
                - {name: MLFLOW_TRACKING_URI, value: "http://REPLACE_ME_MLFLOW_ADDRESS:5000"}
              resources:
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: REPLACE_ME_WORKER_SERVICE_ACCOUNT
            restartPolicy: Never
            securityContext: *unprivileged
            nodeSelector:
              REPLACE_ME_SPOT_LABEL: REPLACE_ME_SPOT_VALUE
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
            containers:
              - name: worker
                image: *image
                securityContext: *confined
                resources:  # what is left for a pod on a machine with 8 CPUs and 32 GB
                  requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1", ephemeral-storage: 40Gi}
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
