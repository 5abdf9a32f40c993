"""The KFP components. Each only names its inputs; KFP copies a function's source, so each imports for itself."""

from kfp import dsl
from kfp.dsl import HTML, Artifact, Dataset, Input, Metrics, Model, Output

# kfp.local runs components in this interpreter, and warns about an image whose name does not say Python.
component = dsl.component(base_image="vprim-python", install_kfp_package=False)


@component
def crawl(run_id: str, out: Output[Dataset], metrics: Output[Metrics]) -> None:
    """Reads each source into the one sample format."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "crawl", out, metrics)


@component
def review(run_id: str, crawled: Input[Dataset], out: Output[Artifact], metrics: Output[Metrics]) -> None:
    """Judges each source's labels and boxes."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "review", out, metrics, crawled=crawled)


@component
def balance(
    run_id: str, crawled: Input[Dataset], reviewed: Input[Artifact], out: Output[Dataset], metrics: Output[Metrics]
) -> None:
    """Samples by category, removes duplicates and splits the pictures into pools."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "balance", out, metrics, crawled=crawled, reviewed=reviewed)


@component
def synthesize(run_id: str, photos: Input[Dataset], out: Output[Dataset], metrics: Output[Metrics]) -> None:
    """Writes verified samples of every task."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "synthesize", out, metrics, photos=photos)


@component
def pretrain(run_id: str, data: Input[Dataset], out: Output[Model], metrics: Output[Metrics]) -> None:
    """Trains the base model on grounding and general data."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "pretrain", out, metrics, data=data)


@component
def sft(
    run_id: str, stage: str, base: Input[Model], data: Input[Dataset], out: Output[Model], metrics: Output[Metrics]
) -> None:
    """Trains a specialist on cold-start traces."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, stage, out, metrics, base=base, data=data)


@component
def select(
    run_id: str, stage: str, model: Input[Model], data: Input[Dataset], out: Output[Dataset], metrics: Output[Metrics]
) -> None:
    """Finds the prompts that a specialist gets right only sometimes."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, stage, out, metrics, model=model, data=data)


@component
def grpo(
    run_id: str, stage: str, model: Input[Model], prompts: Input[Dataset], out: Output[Model], metrics: Output[Metrics]
) -> None:
    """Turns a specialist into an expert."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, stage, out, metrics, model=model, prompts=prompts)


@component
def rft_data(
    run_id: str,
    box: Input[Model],
    point: Input[Model],
    data: Input[Dataset],
    out: Output[Dataset],
    metrics: Output[Metrics],
) -> None:
    """Collects the experts' good replies."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "rft-data", out, metrics, box=box, point=point, data=data)


@component
def rft(
    run_id: str,
    base: Input[Model],
    replies: Input[Dataset],
    data: Input[Dataset],
    out: Output[Model],
    metrics: Output[Metrics],
) -> None:
    """Trains the unified model from the base."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "rft", out, metrics, base=base, replies=replies, data=data)


@component
def opd(
    run_id: str,
    student: Input[Model],
    box: Input[Model],
    point: Input[Model],
    data: Input[Dataset],
    out: Output[Model],
    metrics: Output[Metrics],
) -> None:
    """Distils both experts into the unified model."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "opd", out, metrics, student=student, box=box, point=point, data=data)


@component
def quantize(run_id: str, model: Input[Model], out: Output[Model], metrics: Output[Metrics]) -> None:
    """Packs the experts' weights as MXFP4."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, "quantize", out, metrics, model=model)


@component
def evaluate(
    run_id: str, stage: str, model: Input[Model], data: Input[Dataset], out: Output[Artifact], metrics: Output[Metrics]
) -> None:
    """Scores a checkpoint on the held-out samples."""
    from vprim_pipelines.manifests import run_stage

    run_stage(run_id, stage, out, metrics, model=model, data=data)


@component
def report(
    run_id: str,
    crawled: Input[Dataset],
    reviewed: Input[Artifact],
    photos: Input[Dataset],
    data: Input[Dataset],
    pretrain: Input[Artifact],
    sft_box: Input[Artifact],
    sft_point: Input[Artifact],
    grpo_box: Input[Artifact],
    grpo_point: Input[Artifact],
    rft: Input[Artifact],
    opd: Input[Artifact],
    quantize: Input[Artifact],
    out: Output[Artifact],
    metrics: Output[Metrics],
    page: Output[HTML],
) -> None:
    """Writes the report. The inputs that are named as checkpoints are their evaluations."""
    from vprim.stages.stage import CHECKPOINTS
    from vprim_pipelines.manifests import publish_page, run_stage

    evaluations = [pretrain, sft_box, sft_point, grpo_box, grpo_point, rft, opd, quantize]
    inputs = dict(
        zip(CHECKPOINTS, evaluations, strict=True), crawled=crawled, reviewed=reviewed, photos=photos, data=data
    )
    publish_page(run_stage(run_id, "report", out, metrics, **inputs), page)


@component
def rerun(run_id: str, stage: str) -> None:
    """Runs one stage again on the inputs that it had in an earlier run."""
    from vprim_pipelines.manifests import rerun_stage

    rerun_stage(run_id, stage)
