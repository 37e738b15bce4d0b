# Optional: the store through which the nodes share their limits. It saves nothing, since its members
# fill it again. Make its secret first, and restart the DaemonSet afterwards:
#
#   password=$(openssl rand -hex 16)
#   kubectl -n shaper create secret generic fleet --from-literal=password=$password \
#     --from-literal=url=redis://:$password@valkey.shaper.svc
apiVersion: v1
kind: Service
metadata:
  name: valkey
  namespace: shaper
spec:
  selector:
    app.kubernetes.io/name: valkey
  ports:
    - port: 6379
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: valkey
  namespace: shaper
spec:
  replicas: 1
  # Two stores at once would each hand out the whole total.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app.kubernetes.io/name: valkey
  template:
    metadata:
      labels:
        app.kubernetes.io/name: valkey
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: valkey
          image: valkey/valkey:8
          command: [valkey-server, --save, "", --maxmemory, 200mb, --requirepass, $(PASSWORD)]
          env:
            - name: PASSWORD
              valueFrom:
                secretKeyRef: {name: fleet, key: password}
          ports:
            - containerPort: 6379
          readinessProbe:
            tcpSocket:
              port: 6379
          resources:
            requests:
              cpu: 100m
              memory: 64Mi
            limits:
              memory: 320Mi
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
