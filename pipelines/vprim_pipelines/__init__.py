"""The Kubeflow pipeline, its recipes and its submission."""
