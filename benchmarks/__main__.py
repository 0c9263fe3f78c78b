"""Run every benchmark, or the named ones, each in a process of its own: `python -m benchmarks [NAME...]`."""

import pkgutil
import subprocess
import sys

import benchmarks

NOT_BENCHMARKS = {
    "__main__",
    "common",
    "faults",
    "fusion_peer",
    "memory_inputs",
    "plain_detectors",
    "real_detectors",
    "solver_problems",
    "unmarked",
}

found = [
    module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name not in NOT_BENCHMARKS
]
failed = []
for name in sys.argv[1:] or found:
    print(f"\n# {name}", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
