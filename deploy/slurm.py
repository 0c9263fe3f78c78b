"""Run a ctxdask command on SLURM, with workers started by dask-jobqueue and keys made for this run alone.

    python deploy/slurm.py --jobs 10 --queue batch crossval DATASET --out DIR

Run it from a folder that the nodes share.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
from dask_jobqueue import SLURMCluster

from ctxdask.cli.main import main

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("--jobs", type=int, default=4)
parser.add_argument("--cores", type=int, default=8, help="workers a job, with 4 GB each")
parser.add_argument("--queue")
parser.add_argument("--interface", help="the network that the nodes share, such as ib0")
parser.add_argument("--walltime", default="02:00:00")
parser.add_argument("command", nargs=argparse.REMAINDER)
options = parser.parse_args()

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
    ) as cluster,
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
