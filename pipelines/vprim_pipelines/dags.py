"""The pipelines, written once in KFP's language."""

from pathlib import Path
from typing import Any

from kfp import compiler, dsl

from vprim.settings import require_known
from vprim_pipelines import components


def _output(task: dsl.PipelineTask, name: str | None = None) -> Any:
    # KFP's cache sees neither the data's content nor the code. Stages have a cache that sees both.
    task.set_caching_options(False)
    if name:
        task.set_display_name(name)
    return task.outputs.get("out")


@dsl.pipeline(name="vprim-full")
def full(run_id: str) -> None:
    """The whole recipe of "Thinking with Visual Primitives".

    Args:
        run_id: The run whose record holds the settings and the sources.
    """
    crawled = _output(components.crawl(run_id=run_id))
    reviewed = _output(components.review(run_id=run_id, crawled=crawled))
    photos = _output(components.balance(run_id=run_id, crawled=crawled, reviewed=reviewed))
    data = _output(components.synthesize(run_id=run_id, photos=photos))

    def named(component: Any, stage: str, **inputs: Any) -> Any:
        return _output(component(run_id=run_id, stage=stage, **inputs), stage)

    base = _output(components.pretrain(run_id=run_id, data=data))
    models, experts = {"pretrain": base}, {}
    for side in ("box", "point"):
        specialist = named(components.sft, f"sft-{side}", base=base, data=data)
        prompts = named(components.select, f"select-{side}", model=specialist, data=data)
        experts[side] = named(components.grpo, f"grpo-{side}", model=specialist, prompts=prompts)
        models |= {f"sft-{side}": specialist, f"grpo-{side}": experts[side]}

    replies = _output(components.rft_data(run_id=run_id, data=data, **experts))
    models["rft"] = _output(components.rft(run_id=run_id, base=base, replies=replies, data=data))
    models["opd"] = _output(components.opd(run_id=run_id, student=models["rft"], data=data, **experts))
    models["quantize"] = _output(components.quantize(run_id=run_id, model=models["opd"]))

    evaluations = {
        name.replace("-", "_"): named(components.evaluate, f"evaluate-{name}", model=model, data=data)
        for name, model in models.items()
    }
    _output(
        components.report(run_id=run_id, crawled=crawled, reviewed=reviewed, photos=photos, data=data, **evaluations)
    )


@dsl.pipeline(name="vprim-stage")
def stage(run_id: str, stage: str) -> None:
    """One stage again.

    Args:
        run_id: A run that is based on an earlier one, whose inputs the stage takes.
        stage: The stage's name, such as grpo-box.
    """
    _output(components.rerun(run_id=run_id, stage=stage))


PIPELINES = {"full": full, "stage": stage}


def compile_pipeline(name: str, out: Path) -> None:
    require_known([name], PIPELINES, "The command", "pipeline")
    compiler.Compiler().compile(PIPELINES[name], str(out))
