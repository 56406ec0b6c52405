# Needs KubeRay 1.6 or newer. Push the image of deploy/Dockerfile, fill in REGISTRY and BUCKET, then:
#   kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raydqn
spec:
  entrypoint: >-
    python -m raydqn train drop7 --device cuda --actors 4 --seconds 600
    --cluster.gpus 4 --cluster.wait --out s3://BUCKET/drop7
  shutdownAfterJobFinishes: true
  activeDeadlineSeconds: 3600
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0" # the head runs only the driver
      template:
        spec:
          securityContext: &pod-security
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: head
              image: &image REGISTRY/raydqn:0.2.0
              securityContext: &container-security
                allowPrivilegeEscalation: false
                capabilities: { drop: [ALL] }
              resources:
                limits: { cpu: "2", memory: 8Gi }
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *pod-security
            containers:
              - name: worker
                image: *image
                securityContext: *container-security
                resources:
                  limits: { cpu: "4", memory: 24Gi, nvidia.com/gpu: "1" }
