"""Run a ctxdask command on SLURM, with workers started by dask-jobqueue and keys made for this run alone.

    python deploy/slurm.py --jobs 10 --queue batch crossval DATASET --out DIR

Run it from a folder that the nodes share.
"""

import argparse
import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
from dask.utils import parse_timedelta
from dask_jobqueue import SLURMCluster

from ctxdask.cli.main import main
from ctxdask.runtime.locks import repeating

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="workers a job, with 4 GB each")
parser.add_argument("--queue")
parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
parser.add_argument("--walltime", default="02:00:00")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()

os.environ.setdefault("CTXDASK_WAIT_SECONDS", "86400")  # Jobs may queue for hours.
last_seen = {}


def replace_ended_jobs(_):
    """Dask goes on counting a job that has expired. One that never connected is not replaced."""
    connected = {worker["name"] for worker in list(cluster.scheduler_info["workers"].values())}
    patience = parse_timedelta(dask.config.get("distributed.deploy.lost-worker-timeout"))
    for job, spec in list(cluster.worker_spec.items()):
        if connected & {job + suffix for suffix in spec.get("group", [""])}:
            last_seen[job] = time.monotonic()
        elif job in last_seen and time.monotonic() - last_seen[job] > patience:
            cluster.sync(cluster.scale_down, [job])
            del last_seen[job]  # The next job takes its name.
    cluster.scale(jobs=options.jobs)


with (
    TemporaryDirectory(prefix=".keys-", dir=Path.cwd()) as keys,
    SLURMCluster(
        queue=options.queue,
        interface=options.interface,
        walltime=options.walltime,
        cores=options.cores,
        processes=options.cores,
        memory=f"{4 * options.cores}GB",
        security=True,
        shared_temp_directory=keys,
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
        worker_extra_args=["--no-dashboard"],
        job_script_prologue=["export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False"],
    ) as cluster,
    repeating(replace_ended_jobs, 1),
):
    cluster.scale(jobs=options.jobs)
    security = cluster.security
    tls = {
        "ca-file": security.tls_ca_file,
        "client.cert": security.tls_client_cert,
        "client.key": security.tls_client_key,
    }
    with dask.config.set({f"distributed.comm.tls.{name}": value for name, value in tls.items()}):
        main([*options.command, "--scheduler", cluster.scheduler_address], prog_name="ctxdask")
