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
          args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, "127.0.0.1:8787"]
          env: &environment
            - {name: DASK_CONFIG, value: /etc/dask/dask.yaml}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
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
  worker:
    replicas: 8
    spec:
      containers:
        - name: worker
          image: *image
          imagePullPolicy: IfNotPresent
          args: [dask, worker, "tls://ctxdask-scheduler:8786", --name, $(DASK_WORKER_NAME), --nthreads, "1", --no-dashboard]
          env: *environment
          envFrom:
            - secretRef: {name: ctxdask-storage}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts: *mounts
      securityContext: *user
      volumes: *volumes
