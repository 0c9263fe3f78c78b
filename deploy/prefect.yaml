# Deployments for a work pool whose workers have ctxdask installed. See docs/deployment.md.
name: ctxdask

pull:
  - prefect.deployments.steps.set_working_directory: {directory: .}

definitions:
  pool: &pool {name: ctxdask}

deployments:
  - name: nightly
    entrypoint: ctxdask.flows.commands.retrain_flow
    work_pool: *pool
    schedules: [{cron: "0 2 * * *"}]
    parameters:
      dataset: "{{ $CTXDASK_DATASET }}"
      registry: "{{ $CTXDASK_REGISTRY }}"
  - {name: crossval-on-pool, entrypoint: ctxdask.flows.commands.crossval_flow, work_pool: *pool}
  - {name: ingest-on-pool, entrypoint: ctxdask.flows.commands.ingest_flow, work_pool: *pool}
  - {name: detect-on-pool, entrypoint: ctxdask.flows.commands.detect_flow, work_pool: *pool}
  - {name: train-on-pool, entrypoint: ctxdask.flows.commands.train_flow, work_pool: *pool}
  - {name: relabel-on-pool, entrypoint: ctxdask.flows.commands.relabel_flow, work_pool: *pool}
