"""The sample record, sharded data sets and pictures."""
