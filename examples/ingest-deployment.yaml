# First set the image below, and the brokers and the table in people.toml.
# kubectl create configmap calve-people --from-file=examples/people.toml
# kubectl create secret generic calve-people --from-literal=AWS_ACCESS_KEY_ID=… --from-literal=AWS_SECRET_ACCESS_KEY=…
apiVersion: apps/v1
kind: Deployment
metadata:
  name: calve-people
spec:
  # The replicas share out the topic's partitions, and each row still lands once.
  replicas: 2
  selector:
    matchLabels: {app: calve-people}
  template:
    metadata:
      labels: {app: calve-people}
    spec:
      # On SIGTERM a job commits what it has read.
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 65532}
      containers:
        - name: calve
          image: your-image-with-calve
          command: [calve, ingest, --config, /etc/calve/people.toml]
          env:
            # Upserts keep their key index here. Losing it costs only time.
            - {name: CALVE_KEY_CACHE, value: /tmp/keys}
          envFrom:
            - secretRef: {name: calve-people}
          ports:
            - {name: metrics, containerPort: 9464}
          livenessProbe:
            httpGet: {path: /health, port: metrics}
          resources:
            requests: {cpu: "1", memory: 512Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: job, mountPath: /etc/calve, readOnly: true}
            - {name: spill, mountPath: /tmp}
      volumes:
        - {name: job, configMap: {name: calve-people}}
        - {name: spill, emptyDir: {}}
