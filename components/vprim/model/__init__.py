"""The vision tower, the DeepSeek-V4 decoder and the bundle that holds them."""
