"""One file a stage: its settings, inputs and work."""
