"""The object store, the stage cache, run records and MLflow."""
