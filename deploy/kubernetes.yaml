# A Dask cluster for the dask-kubernetes operator, over TLS and reachable only inside the cluster.
# It needs the image, two secrets and a config map: see docs/deployment.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: ctxdask
spec:
  scheduler:
    spec:
      containers:
        - name: scheduler
          image: &image ctxdask
          imagePullPolicy: IfNotPresent
          # The operator scales down only if this HTTP port answers. It has no password, so it serves only /health.
          args: [dask, scheduler, --protocol, tls, --port, "8786", --no-dashboard, --dashboard-address, ":8787"]
          env:
            - &settings {name: DASK_CONFIG, value: /etc/dask/dask.yaml}
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: '["distributed.http.health"]'}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          volumeMounts: &mounts
            - {name: settings, mountPath: /etc/dask, readOnly: true}
            - {name: certificates, mountPath: /certificates, readOnly: true}
      securityContext: &user {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
      volumes: &volumes
        - {name: settings, configMap: {name: ctxdask-dask}}
        - {name: certificates, secret: {secretName: ctxdask-certificates, defaultMode: 288}}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: ctxdask
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: *image
          imagePullPolicy: IfNotPresent
          # Left to itself, Dask divides the container's memory by the node's cores. Keep it equal to the limit below.
          args: [dask, worker, "tls://ctxdask-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1",
                 --memory-limit, 4GiB, --no-dashboard]
          env: [*settings]
          envFrom:
            - secretRef: {name: ctxdask-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: *mounts
      securityContext: *user
      volumes: *volumes
