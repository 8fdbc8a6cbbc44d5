"""Every rule that can be decided without a server."""

from collections.abc import Mapping

from triton_operator.modelconfig.findings import Context, Finding, Model, Severity


def check(models: Mapping[str, Model], context: Context) -> list[Finding]:
    return [
        Finding(
            name,
            Severity.ERROR,
            "warmup-batch-size",
            f'model_warmup "{sample.name}" has batch_size {sample.batch_size}, but max_batch_size is '
            f"{model.config.max_batch_size}. To run the sample {sample.batch_size} times, use "
            f"batch_size: 1 and count: {sample.batch_size}.",
            ("model_warmup", index, "batch_size"),
        )
        for name, model in models.items()
        for index, sample in enumerate(model.config.model_warmup)
        if sample.batch_size > max(1, model.config.max_batch_size)
    ]
