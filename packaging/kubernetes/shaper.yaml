# Each node limits by itself, unless you also apply valkey.yaml and give rules `fleet = true`.
apiVersion: v1
kind: Namespace
metadata:
  name: shaper
  labels:
    # The host's network and these capabilities are beyond the baseline standard.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shaper
  namespace: shaper
data:
  policy.toml: |
    # The nodes, the pods and the control plane must never be limited.
    allow = ["10.0.0.0/8"]

    [rules.default]
    rate = "10kpps"
    # This only counts what it would drop. Remove it to start dropping.
    monitor = true
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: shaper
  namespace: shaper
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: shaper
  template:
    metadata:
      labels:
        app.kubernetes.io/name: shaper
    spec:
      hostNetwork: true
      # For the name of the fleet's store.
      dnsPolicy: ClusterFirstWithHostNet
      automountServiceAccountToken: false
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      # Tainted nodes get floods too, and one that is struggling must not lose its pod.
      tolerations:
        - operator: Exists
      containers:
        - name: shaper
          # Build it from the Containerfile beside this file, and name your registry here.
          image: shaper:0.3.0
          # The metrics have no password. Where the nodes' addresses are private, Prometheus can have
          # them: listen on "$(NODE_IP):9469", or "[$(NODE_IP)]:9469", and remove the probe's host.
          args: [serve, eth0, --config, /etc/shaper/policy.toml, --listen, "127.0.0.1:9469"]
          env:
            - name: NODE_IP
              valueFrom:
                fieldRef: {fieldPath: status.hostIP}
            - name: SHAPER_FLEET
              valueFrom:
                secretKeyRef: {name: fleet, key: url, optional: true}
          ports:
            - name: metrics
              containerPort: 9469
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              path: /healthz
              port: metrics
          resources:
            requests:
              cpu: 10m
              # The maps are charged to the container that makes them.
              memory: 128Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, SYS_ADMIN]
          volumeMounts:
            # The whole folder: a file mounted by subPath would never change.
            - name: policy
              mountPath: /etc/shaper
              readOnly: true
            - name: locks
              mountPath: /run/shaper
            - name: state
              mountPath: /var/lib/shaper
      volumes:
        - name: policy
          configMap:
            name: shaper
        - name: state
          hostPath:
            path: /var/lib/shaper
            type: DirectoryOrCreate
        # Shared with commands that are typed on the node.
        - name: locks
          hostPath:
            path: /run/shaper
            type: DirectoryOrCreate
