# Dask's settings for every process of a cluster, the driver too. Point DASK_CONFIG at this file.
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: /certificates/ca.pem
      scheduler: &identity
        cert: /certificates/dask.pem
        key: /certificates/dask.key
      worker: *identity
      client: *identity
  worker:
    memory:
      # Results go to storage, so a pause frees nothing and would last for ever. At its limit a worker restarts.
      pause: false
