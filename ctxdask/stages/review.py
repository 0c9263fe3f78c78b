"""The audit's page: tasks draw the findings of their own images, and the driver joins them."""

from collections.abc import Sequence

from ctxdask import files
from ctxdask.audit.findings import Copies, Findings
from ctxdask.formats.editing.planning import own_name
from ctxdask.report.audit_page import Drawn, Finding, audit_page, choose, draw
from ctxdask.runtime.run import Run
from ctxdask.stages.shards import Dataset, Shard


def write_page(run: Run, data: Dataset, found: Findings, copies: Copies) -> None:
    findings = choose(found, copies, data.classes)
    drawn = run.map("draw findings", _draw, data.shards, findings) if findings else []
    totals = {"class": "issues", "box": "boxes", "duplicate": "duplicates", "missed": "missed"}
    page = audit_page(
        "/".join(data.location.split("/")[-2 if files.is_file(data.location) else -1 :]),
        drawn,
        {name: own_name(name, data.vocabulary, data.class_file) for name in data.classes},
        found.annotations,
        {kind: found.probable[name] for kind, name in totals.items()} | {"copy": int(copies.probable.sum())},
    )
    files.publish(files.join(run.draft, "audit.html"), page)


def _draw(shard: Shard, findings: Sequence[Finding]) -> Drawn:
    return draw(shard.as_written(), shard.class_file, findings)
