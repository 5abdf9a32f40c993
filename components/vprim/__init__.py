"""Train vision-language models that point, with boxes and points, while they reason."""
