# Trains on up to two GPU pods under KubeRay. It has not been run by the project's tests.
#
# Put in your image (cluster/Dockerfile) and your bucket, then:
#   kubectl create secret generic novadist-s3 --from-env-file=FILE    # AWS_ACCESS_KEY_ID and the like
#   kubectl apply -f cluster/rayjob.yaml
# To check the cluster first, make the entrypoint `python -m novadist doctor run.dir=s3://BUCKET/runs`.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: novadist-train
spec:
  entrypoint: >-
    python -m novadist.train
    data.source=s3://BUCKET/bursts data.target=s3://BUCKET/speech run.dir=s3://BUCKET/runs/first
  shutdownAfterJobFinishes: true
  # If the head is lost, a new cluster runs the same command, which continues from the last checkpoint.
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # no worker on the head
      template:
        spec:
          containers:
            - name: head
              image: &image REGISTRY/novadist:0.1.0
              envFrom: &credentials
                - secretRef:
                    name: novadist-s3
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: trainers
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
