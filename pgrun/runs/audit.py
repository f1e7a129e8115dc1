"""The audit of a run's policy, as its folder records it."""

import time

from pgrun.audit.auditor import audit, default_steps
from pgrun.audit.verdict import TABLE, table, verdict
from pgrun.policies.actor import Actor
from pgrun.storage.files import write_atomically
from pgrun.storage.folder import RunFolder, Summary
from pgrun.tasks.task import Task


def audited(
    folder: RunFolder,
    task: Task,
    actor: Actor,
    seed: int,
    summary: Summary,
    steps: int | None = None,
) -> Summary:
    """`summary` with the audit's keys. The table of states is written to the folder."""
    began = time.perf_counter()
    findings = audit(task, actor, seed, steps or default_steps(summary["env_steps"]))
    write_atomically(folder.file(TABLE), table(task, findings))
    return (
        summary | verdict(task, findings, summary) | {"audit_seconds": time.perf_counter() - began}
    )
