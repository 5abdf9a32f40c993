"""Sources on the Hugging Face hub and in S3. Their clients are imported only when a source needs one."""
