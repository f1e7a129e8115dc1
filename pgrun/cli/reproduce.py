"""`pgrun reproduce`: run a saved config again, and judge the result against the saved one."""

from pgrun.cli.commands import execute
from pgrun.cli.request import Request, hydra_parser
from pgrun.core.errors import RunFailed
from pgrun.storage.config import experiment_keys, leaves
from pgrun.storage.folder import SUMMARY, Summary


def _other_source(reference: Summary, result: Summary) -> list[str]:
    then, now = (
        "+".join(part[:12] for part in str(summary.get("source_sha256", "unrecorded")).split("+"))
        for summary in (reference, result)
    )
    return [] if then == now else [f"pgrun's source (source_sha256) was {then} and is {now}"]


def _causes(reference: Summary, result: Summary) -> str:
    # A summary of 0.2.0 has no compiler_options.
    groups = ["versions", "device", *{"compiler_options"} & reference.keys()]
    then, now = (
        dict(leaves({key: summary.get(key) for key in groups})) for summary in (reference, result)
    )
    causes = [
        f"{key} was {then.get(key) or 'unset'} and is {now[key] or 'unset'}"
        for key in now
        if then.get(key) != now[key]
    ]
    suspects = "XLA_FLAGS, and " * ("compiler_options" not in groups) + "edits to the run directory"
    same = f"source, versions and hardware are the same; check {suspects}"
    return "; ".join(_other_source(reference, result) + causes) or same


def reproduce(arguments: list[str]) -> None:
    request = Request.of(hydra_parser().parse_intermixed_args(arguments), from_saved=True)
    original, rerun = request.composer.saved, execute(request)
    if original is None or rerun is None:
        return
    before, after = (experiment_keys(folder.config()) for folder in (original, rerun))
    reference = original.summary() if original.file(SUMMARY).exists() else {}
    result = rerun.summary()
    if changed := [key for key in before | after if before.get(key) != after.get(key)]:
        print(f"Not compared with {original.path}, because {', '.join(changed)} changed.")
    elif reference.get("status") != "completed":
        print("Not compared: there is no completed run beside the config.")
    elif reference.get("params_sha256") == result["params_sha256"]:
        print(f"Identical to {original.path}.")
        for difference in _other_source(reference, result):
            print(f"Note: {difference}.")
    else:
        raise RunFailed(f"The result differs from {original.path}: {_causes(reference, result)}.")
