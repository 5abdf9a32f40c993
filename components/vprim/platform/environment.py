"""What vprim's processes start with: environment variables, and a less eager garbage collector."""

import atexit
import gc
import os
import sys

DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    # OpenMP's threads wait by spinning, which with one other busy program makes training ten times as slow.
    "GOMP_SPINCOUNT": "5000",
    # glibc would hand every activation back to the kernel, and fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(2**30),
    "MALLOC_TRIM_THRESHOLD_": str(2**31 - 1),
}


def apply_defaults() -> None:
    for name, value in DEFAULTS.items():
        os.environ.setdefault(name, value)
    # The AWS keys are then this server's, so s3:// sources are looked for there too.
    if endpoint := os.environ.get("VPRIM_S3_ENDPOINT"):
        os.environ.setdefault("AWS_ENDPOINT_URL", endpoint)


def _skip_the_last_collection() -> None:
    # Triton would print each of its types as leaked.
    if "triton" not in sys.modules:
        gc.freeze()


def collect_garbage_seldom() -> None:
    """For processes that are vprim's own. Full collections take a third of the time to import torch and to exit."""
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(_skip_the_last_collection)
